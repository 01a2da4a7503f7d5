//! A rank that copies of a world share until one of them changes it. Most steps are for one rank.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use crate::digest::Fingerprint;

type Copier<N> = fn(&N) -> N;

pub(super) struct Held<N> {
    value: Rc<N>,
    /// Set once it is shared, since only then is it known to be `Clone`.
    copy: Cell<Option<Copier<N>>>,
    digest: Cell<Option<u64>>,
}

impl<N> Held<N> {
    pub(super) fn new(value: N) -> Self {
        Self { value: Rc::new(value), copy: Cell::new(None), digest: Cell::new(None) }
    }

    pub(super) fn get(&self) -> &N {
        &self.value
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self) -> &mut N {
        if let Some(copy) = self.copy.get() {
            self.unshare(copy);
        }
        self.digest.set(None);
        Rc::get_mut(&mut self.value).expect("one that was shared has just been copied")
    }

    #[inline(never)]
    fn unshare(&mut self, copy: Copier<N>) {
        self.value = Rc::new(copy(&self.value));
        self.copy.set(None);
    }
}

impl<N: Clone> Clone for Held<N> {
    fn clone(&self) -> Self {
        self.copy.set(Some(N::clone));
        Self { value: self.value.clone(), copy: self.copy.clone(), digest: self.digest.clone() }
    }
}

impl<N: Hash> Hash for Held<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let digest = self.digest.get().unwrap_or_else(|| {
            let mut digest = Fingerprint::default();
            self.value.hash(&mut digest);
            digest.finish()
        });
        self.digest.set(Some(digest));
        state.write_u64(digest);
    }
}
