//! The protocols that come with wireup, chosen by name.

mod combine;

combine::families! {
    robust::Robust,
    ompi::Ob1,
    mpich_v::MpichV,
    psm::Psm,
    gloo::Gloo,
    nccl::Nccl,
    ucx::Ucx,
}
