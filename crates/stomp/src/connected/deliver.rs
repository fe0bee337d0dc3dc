//! MESSAGE.

use ferrymq_message::Message;
use ferrymq_net::{Body, Output};
use ferrymq_queue::{ConsumerId, ConsumerStatus};

use super::Connected;
use super::subscriptions::{AckMode, Origin, Subscription};
use crate::Version;
use crate::destination::{TEMP_QUEUE, put_route};
use crate::error::Error;
use crate::mapping::put_properties;
use crate::writer::{FRAME_END, Writer};

/// Sets the ids of retained messages apart from those of a queue's deliveries.
pub(super) const RETAINED_MARK: &str = "r";

#[derive(Clone, Copy, PartialEq, Eq)]
enum DeliveryKind {
    First,
    Redelivered,
    Retained,
}

impl Connected {
    pub(crate) fn advance(&mut self, out: &mut Output) {
        self.outbox.send_safe(Some(&mut self.gateway), out);
        if self.outbox.holds_deliveries() {
            return;
        }
        self.send_retained(out);
        while self.interest().deliveries
            && out.has_room()
            && let Some(consumer) = self.inbox.next_ready()
        {
            self.send_collected(consumer, out);
        }
    }

    /// Sends one page. Retained messages go before any that were published since.
    fn send_retained(&mut self, out: &mut Output) {
        let Some((consumer, scan)) = self.scans.front_mut().filter(|_| out.has_room()) else {
            return;
        };
        let subscription = &self.subscriptions.by_consumer[&*consumer];
        let Some(page) = self.gateway.next_retained(scan, usize::MAX) else { return };
        for message in page {
            self.retained_sent += 1;
            let number = format!("{RETAINED_MARK}{}", self.retained_sent);
            write_message(
                out,
                self.version,
                &self.settings.topic_exchange,
                subscription,
                &number,
                DeliveryKind::Retained,
                &message,
            );
        }
        self.scans.pop_front_if(|(_, scan)| scan.is_finished());
        self.inbox.request_turn();
    }

    fn send_collected(&mut self, consumer: ConsumerId, out: &mut Output) {
        let Some(subscription) = self.subscriptions.by_consumer.get(&consumer) else { return };
        let collected = self.gateway.collect(consumer, usize::MAX);
        let mut digits = itoa::Buffer::new();
        for (serial, delivery) in (collected.first_serial..).zip(&collected.deliveries.into_vec()) {
            let kind = if delivery.is_redelivered() {
                DeliveryKind::Redelivered
            } else {
                DeliveryKind::First
            };
            write_message(
                out,
                self.version,
                &self.settings.topic_exchange,
                subscription,
                digits.format(serial),
                kind,
                &delivery.message,
            );
        }
        if let Err(refusal) = collected.status.check() {
            self.fail(&refusal.into(), None);
            self.gateway.flush();
            self.inbox.request_turn();
        } else if collected.status == ConsumerStatus::Ended {
            let error = Error::new(
                "Server cancelled subscription",
                "The subscription's queue has been deleted.\n",
            );
            out.frame(|out| {
                error.encode(
                    subscription.tag.id().map(|id| ("subscription", id)),
                    self.version,
                    out,
                )
            });
            self.end_subscription(consumer);
        }
    }
}

#[inline]
fn write_message(
    out: &mut Output,
    version: Version,
    topic_exchange: &str,
    subscription: &Subscription,
    number: &str,
    kind: DeliveryKind,
    message: &Message,
) {
    let put_id = |frame: &mut Writer, name: &[u8]| {
        frame.raw(name);
        frame.raw(&subscription.id_prefix);
        frame.raw(number.as_bytes());
        frame.raw(b"\n");
    };
    let write_head = |out: &mut Vec<u8>| {
        let mut frame = Writer::new("MESSAGE", version, out);
        frame.raw(&subscription.header_line);
        match &subscription.origin {
            Origin::TempQueue(name) => {
                frame.header("destination", [TEMP_QUEUE, name].concat().as_bytes())
            }
            origin => put_route(
                &mut frame,
                message,
                topic_exchange,
                matches!(origin, Origin::Topic { has_slashes: true, .. }),
                version,
            ),
        }
        put_id(&mut frame, b"message-id:");
        frame.raw(if kind == DeliveryKind::Redelivered {
            b"redelivered:true\n"
        } else {
            b"redelivered:false\n"
        });
        if version == Version::V1_2 && subscription.mode != AckMode::Auto {
            put_id(&mut frame, b"ack:");
        }
        if kind == DeliveryKind::Retained {
            frame.raw(b"x-retained:true\n");
        }
        put_properties(&mut frame, message);
        frame.content_length(message.body());
        frame.end_headers();
    };
    out.frame_with_body(write_head, Body::of(message), FRAME_END);
}
