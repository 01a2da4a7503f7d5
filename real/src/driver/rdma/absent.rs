//! What stands in for the RDMA devices without the `verbs` feature: a host that has none.

use std::collections::VecDeque;
use std::sync::Arc;

use wireup_protocol::job::{DatagramRequest, QpRequest, Report};
use wireup_protocol::{Input, NetError};

use super::wakers::Woken;
use crate::job::RdmaOptions;

const ERROR: NetError = NetError::AddressNotAvailable;

pub(super) struct Rdma {
    pub(super) shortage: Option<Report>,
}

impl Rdma {
    pub(super) fn new(_: RdmaOptions, _: &Arc<Woken>) -> Self {
        Self { shortage: None }
    }

    /// No queue pair ever opens, so there is nothing to do with one but to ask for it.
    pub(super) fn qp_call<T>(&mut self, request: QpRequest, inputs: &mut VecDeque<Input<T>>) {
        match request {
            QpRequest::Listen { listener, .. } => {
                inputs.push_back(Input::Bound { listener, port: Err(ERROR) })
            }
            QpRequest::Connect { qp, .. } => inputs.push_back(Input::CmFailed { qp, error: ERROR }),
            _ => {}
        }
    }

    pub(super) fn datagram_call<T>(
        &mut self,
        request: DatagramRequest,
        inputs: &mut VecDeque<Input<T>>,
    ) {
        if let DatagramRequest::Bind { socket, .. } = request {
            inputs.push_back(Input::DatagramBound { socket, address: Err(ERROR) });
        }
    }
}
