//! Open MPI: its parameters, its pairing of interfaces, and its `ob1` layer over the `tcp` and
//! `openib` transports.

pub mod mca;
pub mod pairing;

mod advisor;
mod ob1;
mod profiles;

pub(crate) use ob1::Ob1;
