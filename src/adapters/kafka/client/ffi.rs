//! The two librdkafka calls that rdkafka does not wrap.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use rdkafka::ClientContext;
use rdkafka::bindings::{rd_kafka_header_remove, rd_kafka_message_headers, rd_kafka_oauthbearer_set_token};
use rdkafka::client::{Client, OAuthToken};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

use super::errors::Cause;

/// Gives a client its OAuth token. rdkafka's admin client never asks its context for one.
pub(super) fn set_token<C: ClientContext>(client: &Client<C>, token: OAuthToken) -> Result<(), Cause> {
    let (value, principal) = (CString::new(token.token)?, CString::new(token.principal_name)?);
    let mut complaint = [0_u8; 512];
    // SAFETY: the client is alive, both strings end in a nul and are copied by the call, there are no
    // extensions, and the buffer has the length that is given.
    let code = unsafe {
        rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            ptr::null_mut(),
            0,
            complaint.as_mut_ptr().cast::<c_char>(),
            complaint.len(),
        )
    };
    match code {
        RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
        _ => Err(CStr::from_bytes_until_nul(&complaint)?.to_string_lossy().into()),
    }
}

/// Removes every header of this name from a record.
pub(crate) fn remove_header(record: &mut BorrowedMessage<'_>, name: &str) {
    let (Ok(name), mut headers) = (CString::new(name), ptr::null_mut()) else { return };
    // SAFETY: the record is alive and owns the list, and the exclusive borrow shows that no header is in use.
    unsafe {
        if rd_kafka_message_headers(record.ptr(), &raw mut headers) == RD_KAFKA_RESP_ERR_NO_ERROR {
            rd_kafka_header_remove(headers, name.as_ptr());
        }
    }
}
