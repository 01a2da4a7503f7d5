//! The built-in protocols, a folder for each family of software. Each has a line here and one in
//! `builtin.rs`, and imports neither another family nor `builtin`.

pub(crate) mod gloo;
pub(crate) mod mpich_v;
pub(crate) mod nccl;
pub mod ompi;
pub mod psm;
pub(crate) mod robust;
pub(crate) mod ucx;
