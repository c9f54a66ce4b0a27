//! Regions with a store. Each test moves the workers into a Region of its own, so it runs alone.

mod eviction;
mod regions;
mod warming;

use serde_json::Value;

const MI: usize = 1 << 20;

fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}
