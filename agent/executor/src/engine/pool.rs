//! Device memory that outlives tasks: free blocks for reuse, and inputs that stay resident.

use std::collections::HashMap;
use std::rc::Rc;

use lru::LruCache;

use super::block::{Block, Paint};
use super::contents::Key;

/// The free blocks that are kept whatever runs.
const SPARE_BYTES: u64 = 64 << 20;
const SPARE_SIZES: usize = 1024;
const MOST_RESIDENTS: usize = 1024;

/// An input that stays on the device.
pub struct Resident<M> {
    pub block: Block<M>,
    pub key: Key,
    /// Of the block, as it was uploaded.
    pub checksum: u32,
}

pub struct Pool<M> {
    /// By exact size, so that a block has no slack in which an earlier task's bytes could stay.
    free: HashMap<u64, Vec<Rc<Block<M>>>>,
    free_bytes: u64,
    residents: LruCache<Key, Rc<Resident<M>>>,
    resident_bytes: u64,
    resident_budget: u64,

    /// The contents last asked for, by the buffer's position in its job.
    asked: HashMap<usize, Key>,
    paints: u32,
}

impl<M> Pool<M> {
    pub fn new(device_memory: u64) -> Self {
        Self {
            free: HashMap::new(),
            free_bytes: 0,
            residents: LruCache::unbounded(),
            resident_bytes: 0,
            resident_budget: device_memory / 5 * 2,

            asked: HashMap::new(),
            paints: 0,
        }
    }

    pub fn next_paint(&mut self) -> Paint {
        self.paints = self.paints.wrapping_add(1);
        Paint::numbered(self.paints)
    }

    /// Its contents are an earlier task's, and must all be overwritten.
    pub fn take(&mut self, bytes: u64) -> Option<Rc<Block<M>>> {
        let block = self.free.get_mut(&bytes)?.pop()?;
        self.free_bytes -= bytes;
        Some(block)
    }

    pub fn give(&mut self, block: Rc<Block<M>>) {
        self.free_bytes += block.bytes;
        self.free.entry(block.bytes).or_default().push(block);
    }

    /// Whether more is free than a full pipeline could use.
    pub fn is_bloated(&self, bytes_in_flight: u64) -> bool {
        self.free.len() > SPARE_SIZES || self.free_bytes > SPARE_BYTES + bytes_in_flight
    }

    pub fn shrink(&mut self) {
        if self.is_bloated(0) {
            self.drop_free_blocks();
        }
    }

    pub fn drop_free_blocks(&mut self) {
        self.free.clear();
        self.free_bytes = 0;
    }

    pub fn clear(&mut self) {
        *self = Self { resident_budget: self.resident_budget, ..Self::new(0) };
    }

    /// No allocation fails at the end of a share, so room has to be made beforehand.
    pub fn keep_within(&mut self, bytes: u64) {
        if self.resident_bytes + self.free_bytes > bytes {
            self.drop_free_blocks();
        }
        self.resident_budget = self.resident_budget.min(bytes);
        self.make_room(0);
    }

    pub fn resident(&mut self, key: Key) -> Option<Rc<Resident<M>>> {
        self.residents.get(&key).cloned()
    }

    /// Whether this buffer had the same contents the last time that they had to be uploaded.
    pub fn is_asked_again(&mut self, buffer: usize, key: Key) -> bool {
        self.asked.insert(buffer, key) == Some(key)
    }

    /// Evicts the residents used longest ago. False if that could never be enough.
    pub fn make_room(&mut self, bytes: u64) -> bool {
        if bytes > self.resident_budget {
            return false;
        }
        while (self.resident_bytes + bytes > self.resident_budget
            || self.residents.len() >= MOST_RESIDENTS)
            && let Some((&oldest, _)) = self.residents.peek_lru()
        {
            self.remove_resident(oldest);
        }
        true
    }

    pub fn add_resident(&mut self, resident: Rc<Resident<M>>) {
        self.resident_bytes += resident.key.bytes;
        self.residents.put(resident.key, resident);
    }

    pub fn remove_resident(&mut self, key: Key) {
        if self.residents.pop(&key).is_some() {
            self.resident_bytes -= key.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use kernq_jobs::digest::Digest;

    use super::*;

    #[test]
    fn the_resident_used_longest_ago_makes_room() {
        let key = |offset| Key { source: Digest([0; 32]), offset, bytes: 40 };
        let mut pool = Pool::new(250);
        for input in [1, 2, 1, 3] {
            if pool.resident(key(input)).is_none() {
                assert!(pool.make_room(40));
                let block = Block::around((), 40, 0, pool.next_paint());
                pool.add_resident(Rc::new(Resident { block, key: key(input), checksum: 0 }));
            }
        }
        assert!(!pool.make_room(101));
        assert_eq!([1, 2, 3].map(|input| pool.resident(key(input)).is_some()), [true, false, true]);
    }
}
