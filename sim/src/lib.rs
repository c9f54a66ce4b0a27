//! A seeded simulation of a region, with the real policies.
