//! A node that copies of a world share until one of them changes it. Most steps are for one rank.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use crate::trace::Digest;

type Copier<N> = fn(&N) -> N;

pub(super) struct Held<N> {
    node: Rc<N>,
    /// Set once it is shared, since only then is the node known to be `Clone`.
    copy: Cell<Option<Copier<N>>>,
    digest: Cell<Option<u64>>,
}

impl<N> Held<N> {
    pub(super) fn new(node: N) -> Self {
        Self { node: Rc::new(node), copy: Cell::new(None), digest: Cell::new(None) }
    }

    pub(super) fn get(&self) -> &N {
        &self.node
    }

    #[inline]
    pub(super) fn get_mut(&mut self) -> &mut N {
        if let Some(copy) = self.copy.take() {
            self.node = Rc::new(copy(&self.node));
        }
        self.digest.set(None);
        Rc::get_mut(&mut self.node).expect("one that was shared has just been copied")
    }
}

impl<N: Clone> Clone for Held<N> {
    fn clone(&self) -> Self {
        self.copy.set(Some(N::clone));
        Self { node: self.node.clone(), copy: self.copy.clone(), digest: self.digest.clone() }
    }
}

impl<N: Hash> Hash for Held<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let digest = self.digest.get().unwrap_or_else(|| {
            let mut digest = Digest::default();
            self.node.hash(&mut digest);
            digest.finish()
        });
        self.digest.set(Some(digest));
        state.write_u64(digest);
    }
}
