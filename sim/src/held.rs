//! A part that copies of a world share until one of them changes it. A step changes few parts.

use std::borrow::{Borrow, BorrowMut};
use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use crate::digest::Fingerprint;

type Copier<N> = fn(&N) -> N;

pub(crate) struct Held<N> {
    value: Rc<N>,
    /// Set once it is shared, since only then is it known to be `Clone`.
    copy: Cell<Option<Copier<N>>>,
    digest: Cell<Option<u64>>,
}

impl<N> Held<N> {
    pub(crate) fn new(value: N) -> Self {
        Self { value: Rc::new(value), copy: Cell::new(None), digest: Cell::new(None) }
    }

    pub(crate) fn into_inner(mut self) -> N {
        let _ = &mut *self;
        Rc::into_inner(self.value).expect("one that was shared has just been copied")
    }

    #[inline(never)]
    fn unshare(&mut self, copy: Copier<N>) {
        if Rc::strong_count(&self.value) > 1 {
            self.value = Rc::new(copy(&self.value));
        }
        self.copy.set(None);
    }
}

impl<N: Default> Default for Held<N> {
    fn default() -> Self {
        Self::new(N::default())
    }
}

impl<N> Deref for Held<N> {
    type Target = N;

    #[inline(always)]
    fn deref(&self) -> &N {
        &self.value
    }
}

impl<N> DerefMut for Held<N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut N {
        if let Some(copy) = self.copy.get() {
            self.unshare(copy);
        }
        self.digest.set(None);
        Rc::get_mut(&mut self.value).expect("one that was shared has just been copied")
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

impl<N> From<N> for Held<N> {
    fn from(value: N) -> Self {
        Self::new(value)
    }
}

impl<N> Borrow<N> for Held<N> {
    fn borrow(&self) -> &N {
        self
    }
}

impl<N> BorrowMut<N> for Held<N> {
    fn borrow_mut(&mut self) -> &mut N {
        self
    }
}
