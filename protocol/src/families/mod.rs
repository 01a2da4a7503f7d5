//! The built-in protocols, a folder for each family of software. Each has a line here and one in
//! `builtin.rs`, and imports neither another family nor `builtin`.

pub(crate) mod mpich_v;
pub mod ompi;
pub mod psm;
pub(crate) mod robust;
