//! Waiting on both ends of a link at once.

use std::future::poll_fn;
use std::task::Poll;

use ferrymq_net::{ClientError, ClientStream};

/// Returns when either stream has sent all or has new input, with the error of each. A stream is
/// read from only if its flag says so.
pub(crate) async fn exchange_both(
    mut streams: [(&mut ClientStream, bool); 2],
) -> [Option<ClientError>; 2] {
    poll_fn(|cx| {
        let polls = streams.each_mut().map(|(stream, reads)| stream.poll_exchange(cx, *reads));
        if polls.iter().all(Poll::is_pending) {
            return Poll::Pending;
        }
        Poll::Ready(
            polls.map(|it| if let Poll::Ready(Err(error)) = it { Some(error) } else { None }),
        )
    })
    .await
}
