//! Reading a body into memory, up to a limit.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::HeaderMap;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};

#[derive(Clone)]
pub(super) struct Content {
    pub data: Bytes,
    pub trailers: HeaderMap,
}

pub(super) enum Read {
    Whole(Content),
    /// The body, with all that was read put back.
    TooLarge(Body),
}

pub(super) async fn read(mut body: Body, max_bytes: usize) -> Result<Read, axum::Error> {
    if body.size_hint().lower() > max_bytes as u64 {
        return Ok(Read::TooLarge(body));
    }
    let (mut data, mut trailers) = (Vec::new(), HeaderMap::new());
    while let Some(frame) = body.frame().await.transpose()? {
        match frame.data_ref() {
            Some(chunk) if chunk.len() > max_bytes - data.len() => {
                let read = BodyStream::new(Body::from(data)).chain(stream::iter([Ok(frame)]));
                return Ok(Read::TooLarge(Body::new(StreamBody::new(read.chain(BodyStream::new(body))))));
            }
            // Most bodies come in one piece, which needs no copy.
            Some(chunk) if data.is_empty() && body.is_end_stream() => {
                return Ok(Read::Whole(Content { data: chunk.clone(), trailers }));
            }
            Some(chunk) => data.extend_from_slice(chunk),
            None => trailers.extend(frame.into_trailers().unwrap_or_default()),
        }
    }
    Ok(Read::Whole(Content { data: data.into(), trailers }))
}

impl From<Content> for Body {
    fn from(Content { data, trailers }: Content) -> Self {
        if trailers.is_empty() {
            return data.into();
        }
        // As a stream it has no length. HTTP/1.1 then sends it in chunks, and only those have trailers.
        let frames = BodyStream::new(Full::new(data).with_trailers(async { Some(Ok(trailers)) }));
        Body::new(StreamBody::new(frames))
    }
}
