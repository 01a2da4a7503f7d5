//! What stands in for the RDMA devices without the `verbs` feature: a host that has none.

use std::collections::VecDeque;
use std::sync::Arc;

use wireup_protocol::{Input, NetError, Output};

use super::wakers::Woken;
use crate::job::RdmaOptions;

pub(super) struct Rdma {
    pub(super) shortage: Option<String>,
}

impl Rdma {
    pub(super) fn new(_: RdmaOptions, _: &Arc<Woken>) -> Self {
        Self { shortage: None }
    }

    pub(super) fn perform<T>(&mut self, output: Output<T>, inputs: &mut VecDeque<Input<T>>) {
        let error = NetError::AddressNotAvailable;
        inputs.extend(match output {
            Output::Bind { socket, .. } => {
                Some(Input::DatagramBound { socket, address: Err(error) })
            }
            Output::CmListen { listener, .. } => Some(Input::Bound { listener, port: Err(error) }),
            Output::CmConnect { qp, .. } => Some(Input::CmFailed { qp, error }),
            _ => None,
        });
    }
}
