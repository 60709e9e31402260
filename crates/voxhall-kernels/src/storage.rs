//! The memory that holds a layer's packed weights.
//!
//! An allocator that uses huge pages rounds each large block up to them, which adds a tenth to a model. So a large
//! layer has a mapping of its own, with huge pages only where it fills them. The system zeroes those as they are first
//! written, which the threads that pack the layer do side by side.

use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;
/// Too much of a smaller layer would be in small pages, which are slower to read.
const LEAST_MAPPED: usize = 4 * HUGE_PAGE;

pub(crate) enum Storage<T> {
    Allocated(Vec<T>),
    Mapped { map: MmapMut, bytes: Range<usize> },
}

impl<T: Pod> Storage<T> {
    pub fn zeroed(len: usize) -> Self {
        let size = len * size_of::<T>();
        if size < LEAST_MAPPED {
            return Self::Allocated(vec![T::zeroed(); len]);
        }
        let map = MmapMut::map_anon(size + HUGE_PAGE).expect("there is no memory for a layer's weights");
        let start = map.as_ptr().align_offset(HUGE_PAGE);
        // It is only advice, which a system without huge pages refuses.
        #[cfg(target_os = "linux")]
        drop(map.advise_range(memmap2::Advice::HugePage, start, size - size % HUGE_PAGE));
        Self::Mapped { map, bytes: start..start + size }
    }
}

impl<T: Pod> Deref for Storage<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Allocated(values) => values,
            Self::Mapped { map, bytes } => bytemuck::cast_slice(&map[bytes.clone()]),
        }
    }
}

impl<T: Pod> DerefMut for Storage<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Allocated(values) => values,
            Self::Mapped { map, bytes } => bytemuck::cast_slice_mut(&mut map[bytes.clone()]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_length_starts_as_zeros_and_a_large_one_on_a_huge_page() {
        for len in [0, 5, LEAST_MAPPED / 4 - 1, LEAST_MAPPED / 4, LEAST_MAPPED / 4 + 1001] {
            let mut values = Storage::<u32>::zeroed(len);
            assert!(values.len() == len && values.iter().all(|&value| value == 0));
            values.iter_mut().zip(1..).for_each(|(value, count)| *value = count);
            assert!(values.iter().copied().eq(1..=len as u32));
            assert!(4 * len < LEAST_MAPPED || values.as_ptr().addr().is_multiple_of(HUGE_PAGE));
        }
    }
}
