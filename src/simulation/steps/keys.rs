//! Choosing the keys for a step.

use crate::Key;
use crate::simulation::harness::{RETENTION_MS, Simulation, Step};

impl Simulation<'_> {
    pub fn key(&mut self) -> Step<Key> {
        self.keys(1).map(|keys| keys[0])
    }

    /// Keys whose answers the model can predict: expiry catches up first if it could change one.
    pub fn keys(&mut self, count: usize) -> Step<Vec<Key>> {
        let keys: Vec<_> = (0..count).map(|_| self.inputs.key(self.model.now_ms, RETENTION_MS)).collect();
        if self.expiry_is_behind && keys.iter().any(|&key| self.model.may_expire(key)) {
            self.expire()?;
        }
        Ok(keys)
    }
}
