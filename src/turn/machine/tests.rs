//! Seeded interleavings.
