//! The parts of MQTT that a listener may switch off.

use ferrymq_message::Qos;

use crate::codec::packet::IncomingPublish;
use crate::codec::reason::{MqttError, QOS_NOT_SUPPORTED, RETAIN_NOT_SUPPORTED};

#[derive(Clone, Copy)]
pub(crate) struct Features {
    pub max_qos: Qos,
    pub allows_retain: bool,
}

impl Features {
    #[inline]
    pub(crate) fn check(self, publication: &IncomingPublish) -> Result<(), MqttError> {
        if publication.qos > self.max_qos {
            let max = self.max_qos as u8;
            return Err(QOS_NOT_SUPPORTED.because(format_args!("max_qos is {max} here")));
        }
        if publication.retain && !self.allows_retain {
            return Err(RETAIN_NOT_SUPPORTED.because("retain_available is false here"));
        }
        Ok(())
    }
}
