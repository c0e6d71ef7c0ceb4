//! Stretches of other buffers, end to end, so that a batch's outputs reach the disk without a copy.

use std::ops::Range;

use bytes::Bytes;

/// Writing shorter stretches one by one costs more than joining them.
const WORTH_A_WRITE: usize = 32 << 10;

#[derive(Default)]
pub struct Rope {
    stretches: Vec<(Bytes, Range<usize>)>,
    pub bytes: usize,
}

impl Rope {
    /// Gives the place where the range now starts.
    pub fn push(&mut self, buffer: &Bytes, range: Range<usize>) -> u64 {
        let (start, bytes) = (self.bytes, range.len());
        match self.stretches.last_mut() {
            Some((last, known)) if std::ptr::eq(&**last, &**buffer) && known.end == range.start => {
                known.end = range.end
            }
            _ => self.stretches.push((buffer.clone(), range)),
        }
        self.bytes += bytes;
        start as u64
    }

    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.slices().for_each(|slice| hasher.update(slice));
        hasher.finalize()
    }

    pub fn joined(&self) -> Vec<u8> {
        Vec::from_iter(self.slices()).concat()
    }

    pub fn into_pieces(self) -> Vec<Bytes> {
        if self.bytes < WORTH_A_WRITE * self.stretches.len() {
            return vec![self.joined().into()];
        }
        self.stretches.into_iter().map(|(buffer, range)| buffer.slice(range)).collect()
    }

    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.stretches.iter().map(|(buffer, range)| &buffer[range.clone()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_neighbours_in_one_buffer_become_one_piece() {
        const UNIT: usize = WORTH_A_WRITE;
        let [ones, twos] = [1, 2].map(|byte| Bytes::from(vec![byte; 4 * UNIT]));
        let mut rope = Rope::default();
        let starts = [(&ones, 0), (&ones, 1), (&twos, 2), (&twos, 0)]
            .map(|(buffer, at)| rope.push(buffer, at * UNIT..(at + 1) * UNIT) as usize / UNIT);
        let whole = [[1; 2 * UNIT], [2; 2 * UNIT]].concat();
        assert_eq!((starts, rope.checksum()), ([0, 1, 2, 3], crc32fast::hash(&whole)));
        let pieces = rope.into_pieces();
        assert_eq!((pieces.len(), pieces.concat()), (3, whole));
    }
}
