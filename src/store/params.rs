//! Rust values as statement parameters. An unnamed statement must state the type of each one.

use std::error::Error;

use bytes::BytesMut;
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use uuid::Uuid;

use crate::model::{ClientKey, TenantId, ThreadId, TurnId, UserId, json};

type BoxError = Box<dyn Error + Sync + Send>;

/// A Rust type with one SQL type.
pub trait Typed: ToSql + Sync {
    const TYPE: Type;
    const ARRAY: Type;

    fn as_tenant(&self) -> Option<&TenantId> {
        None
    }
}

/// What a statement takes.
pub trait Param: ToSql + Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);

    fn tenant(&self) -> Option<&TenantId> {
        None
    }
}

impl<T: Typed> Param for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }

    fn tenant(&self) -> Option<&TenantId> {
        self.as_tenant()
    }
}

impl<T: Typed> Param for Vec<T> {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::ARRAY)
    }
}

impl<T: Typed> Typed for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;

    fn as_tenant(&self) -> Option<&TenantId> {
        self.as_ref()?.as_tenant()
    }
}

impl<T: Typed> Typed for &T {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;

    fn as_tenant(&self) -> Option<&TenantId> {
        T::as_tenant(self)
    }
}

impl Typed for TenantId {
    const TYPE: Type = Type::TEXT;
    const ARRAY: Type = Type::TEXT_ARRAY;

    fn as_tenant(&self) -> Option<&TenantId> {
        Some(self)
    }
}

macro_rules! typed {
    ($($($rust:ty),+ => $one:ident, $many:ident;)+) => {$($(
        impl Typed for $rust {
            const TYPE: Type = Type::$one;
            const ARRAY: Type = Type::$many;
        }
    )+)+};
}

typed! {
    &str, String, ThreadId, UserId, ClientKey => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    f64 => FLOAT8, FLOAT8_ARRAY;
    Uuid, TurnId => UUID, UUID_ARRAY;
    Timestamp => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
}

macro_rules! stored_as {
    ($($id:ty),+ => $inner:ty, $get:expr, $make:expr) => {$(
        impl ToSql for $id {
            fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
                let get: fn(&Self) -> $inner = $get;
                get(self).to_sql(ty, out)
            }

            fn accepts(ty: &Type) -> bool {
                <$inner as ToSql>::accepts(ty)
            }

            to_sql_checked!();
        }

        impl FromSql<'_> for $id {
            fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, BoxError> {
                let make: fn($inner) -> Result<Self, String> = $make;
                Ok(make(FromSql::from_sql(ty, raw)?)?)
            }

            fn accepts(ty: &Type) -> bool {
                <$inner as FromSql>::accepts(ty)
            }
        }
    )+};
}

stored_as!(TenantId, ThreadId, UserId, ClientKey => &str, Self::as_str, str::parse);
stored_as!(TurnId => Uuid, |id| id.0, |id| Ok(Self(id)));

/// The JSON of a value, for a text column.
pub fn document(value: &impl Serialize) -> String {
    String::from_utf8(json::to_vec(value)).expect("JSON is UTF-8")
}

/// A text column that holds JSON.
pub struct Document<T>(pub T);

impl<T: DeserializeOwned> FromSql<'_> for Document<T> {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        Ok(Self(serde_json::from_slice(raw)?))
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::TEXT
    }
}
