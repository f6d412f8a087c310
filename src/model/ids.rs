//! Identifiers. Each has its own type, and one that came from outside exists only once it is valid.

use std::{convert::identity, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident, $max:literal, $tidy:expr, $allowed:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        #[serde(try_from = "String")]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let text = $tidy(text);
                if (1..=$max).contains(&text.chars().count()) && text.trim() == text && text.chars().all($allowed) {
                    Ok(Self(text.into()))
                } else {
                    Err(format!("must have 1 to {} characters, {}", $max, $rule))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

// An id that says who is calling is never trimmed, or whoever could choose the name "ann " would be ann.
text_id!(
    /// A customer of the platform. It has no colon, so that an execution id splits in one way only.
    TenantId,
    64,
    identity,
    |c| c.is_ascii_alphanumeric() || "._-".contains(c),
    "each of A-Z a-z 0-9 . _ -"
);
text_id!(
    /// A person within a tenant, named by the product.
    UserId,
    256,
    identity,
    |c| !c.is_control(),
    "with no control character and no white space at either end"
);
text_id!(
    /// A conversation within a tenant, named by the client.
    ThreadId,
    256,
    str::trim,
    |c| !c.is_control(),
    "none of them a control character"
);
text_id!(
    /// The client's idempotency key: the `turnId` of a request.
    ClientKey,
    160,
    str::trim,
    |c| c.is_ascii_alphanumeric() || ":_-".contains(c),
    "each of A-Z a-z 0-9 : _ -"
);

/// The replay handle of one run of a turn: the `turnId` of a stream. Ids sort by the time they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct TurnId(pub Uuid);

impl TurnId {
    /// A handle that was never used.
    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }
}

impl FromStr for TurnId {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, uuid::Error> {
        text.parse().map(Self)
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whose data a call may touch: a whole tenant, or one user within it. Every read of tenant data takes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    tenant: TenantId,
    user: Option<UserId>,
}

impl Scope {
    /// Only for a caller whose credential was checked, or for a turn that such a caller started.
    pub(crate) fn authenticated(tenant: TenantId, user: Option<UserId>) -> Self {
        Self { tenant, user }
    }

    /// The tenant.
    pub fn tenant(&self) -> &TenantId {
        &self.tenant
    }

    /// The user, unless the whole tenant is in scope.
    pub fn user(&self) -> Option<&UserId> {
        self.user.as_ref()
    }

    /// Whether something with this owner is in scope.
    pub fn covers(&self, tenant: &TenantId, owner: Option<&UserId>) -> bool {
        self.tenant == *tenant && (self.user.is_none() || self.user.as_ref() == owner)
    }
}
