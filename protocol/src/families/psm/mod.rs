//! PSM's batched connect over unreliable datagrams, and the callers that are built on it.
//!
//! [`Endpoint`] is the library: `psm_ep_connect` and its exchange of requests and replies.
//! [`AddressVector`] is libfabric's `fi_av_insert` on top of it. An endpoint id is a [`Rank`](crate::Rank).

mod address_vector;
mod caller;
mod card;
mod endpoint;
mod flow;
mod node;
mod options;
mod packet;
mod paths;
mod profiles;
mod status;

pub use address_vector::{
    AddressVector, AvError, AvEvent, AvKind, AvVersion, Inserted, Insertion, Reporting,
};
pub use endpoint::{
    Action, BatchId, Endpoint, EndpointTimer, Finished, Library, NoEndpoints, Timeout,
};
pub(crate) use node::Psm;
pub use packet::{Control, Identity};
pub use status::Status;
