//! Choosing the keys for a step.

use crate::Key;
use crate::simulation::harness::{RETENTION_MS, Simulation, Step};

impl Simulation<'_> {
    pub fn key(&mut self) -> Step<Key> {
        self.keys(1).map(|keys| keys[0])
    }

    /// Keys whose answers the model can predict: expiry catches up first if it could change one.
    pub fn keys(&mut self, count: usize) -> Step<Vec<Key>> {
        // Some producers share the store's wall clock.
        let skewed = self.model.disturbances.skew_ms != 0 && self.inputs.rng.bool();
        let now_ms = if skewed { self.model.wall_ms() } else { self.model.now_ms };
        let keys: Vec<_> = (0..count).map(|_| self.inputs.key(now_ms, RETENTION_MS)).collect();
        if self.expiry_is_behind && keys.iter().any(|&key| self.model.may_expire(key)) {
            self.expire()?;
        }
        Ok(keys)
    }
}
