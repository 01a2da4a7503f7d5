//! Many short queues in one allocation. Most of a large job's queues are empty at any moment.

const NONE: u32 = u32::MAX;

/// A queue whose items are in a [`Pool`]. It must be cleared there before it is dropped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fifo {
    first: u32,
    last: u32,
}

impl Default for Fifo {
    fn default() -> Self {
        Self { first: NONE, last: NONE }
    }
}

impl Fifo {
    pub(crate) fn is_empty(self) -> bool {
        self.first == NONE
    }
}

#[derive(Clone)]
pub(crate) struct Pool<T> {
    /// An item and the next slot of its queue, or of the free list.
    slots: Vec<(Option<T>, u32)>,
    free: u32,
}

impl<T> Pool<T> {
    pub(crate) fn with_capacity(items: usize) -> Self {
        Self { slots: Vec::with_capacity(items), free: NONE }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, queue: &mut Fifo, item: T) {
        if self.free == NONE {
            self.free = self.slots.len() as u32;
            self.slots.push((None, NONE));
        }
        let slot = self.free;
        let (place, next) = &mut self.slots[slot as usize];
        *place = Some(item);
        self.free = std::mem::replace(next, NONE);
        if queue.is_empty() {
            queue.first = slot;
        } else {
            self.slots[queue.last as usize].1 = slot;
        }
        queue.last = slot;
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self, queue: &mut Fifo) -> Option<T> {
        let (item, next) = self.slots.get_mut(queue.first as usize)?;
        let slot = std::mem::replace(&mut queue.first, *next);
        *next = std::mem::replace(&mut self.free, slot);
        item.take()
    }

    pub(crate) fn clear(&mut self, queue: &mut Fifo) {
        while self.pop(queue).is_some() {}
    }

    pub(crate) fn front(&self, queue: Fifo) -> Option<&T> {
        self.slots.get(queue.first as usize)?.0.as_ref()
    }

    pub(crate) fn front_mut(&mut self, queue: Fifo) -> Option<&mut T> {
        self.slots.get_mut(queue.first as usize)?.0.as_mut()
    }

    pub(crate) fn back(&self, queue: Fifo) -> Option<&T> {
        self.slots.get(queue.last as usize).filter(|_| !queue.is_empty())?.0.as_ref()
    }

    pub(crate) fn iter(&self, queue: Fifo) -> impl Iterator<Item = &T> {
        let slot = |index: u32| self.slots.get(index as usize);
        std::iter::successors(slot(queue.first), move |(_, next)| slot(*next))
            .filter_map(|(item, _)| item.as_ref())
    }

    pub(crate) fn update(&mut self, queue: Fifo, mut change: impl FnMut(&mut T)) {
        let mut index = queue.first;
        while let Some((Some(item), next)) = self.slots.get_mut(index as usize) {
            change(item);
            index = *next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_keep_their_order_and_share_their_slots() {
        let (mut pool, mut queues) = (Pool::with_capacity(0), [Fifo::default(); 2]);
        (0..6).for_each(|item| pool.push(&mut queues[item % 2], item));
        pool.clear(&mut queues[0]);
        assert_eq!(pool.back(queues[0]), None);
        assert_eq!(pool.pop(&mut queues[1]), Some(1));
        (6..10).for_each(|item| pool.push(&mut queues[1], item));
        pool.update(queues[1], |item| *item *= 10);
        assert!(pool.iter(queues[1]).eq(&[30, 50, 60, 70, 80, 90]));
        assert_eq!((pool.back(queues[1]), pool.slots.len()), (Some(&90), 6));
    }
}
