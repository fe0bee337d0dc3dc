//! Four clients of one broker, which do what the steps of an input say.

use std::sync::Arc;

use ferrymq_openmq::Service;
use ferrymq_store::disk::SimulatedDisk;

use crate::client::Client;
use crate::ums::Caller;
use crate::{Machine, Protocol, steps};

// The bits of a step's first byte. The lowest two choose the client, and the top three a pause.
/// The rest is a protocol, and how far to get through it: nowhere, upgraded or logged in.
const CONNECTS: u8 = 4;
/// The rest is sent as it is, and not [wrapped](Protocol::wrap).
const IS_RAW: u8 = 8;
const IS_CUT_UP: u8 = 16;
const PAUSES: [u64; 8] = [0, 0, 0, 0, 20, 1000, 61_000, 3_600_000];
/// Two consumers may hand a message back and forth for ever.
const MAX_ROUNDS: usize = 12;
/// An input whose first byte is this runs on the real store.
const ON_DISK: u8 = b'D';

pub struct Conversation {
    clients: [Option<(Protocol, Option<Client>)>; 4],
    ums: Option<Caller>,
    pub(crate) open_mq: Arc<Service>,
    pub machine: Machine,
}

/// Two of the clients use `protocols`. The others use any, so that messages cross protocols.
pub fn converse(input: &[u8], protocols: &[Protocol]) {
    let Some((&mode, input)) = input.split_first() else { return };
    let disk = (mode == ON_DISK).then(SimulatedDisk::default);
    let start = |disk: &SimulatedDisk, boot| {
        Machine::on(disk, boot).expect("a broker opens what it has written")
    };
    let mut conversation =
        Conversation::new(disk.as_ref().map_or_else(Machine::without_disk, |it| start(it, 0)));
    for (control, bytes) in steps(input) {
        conversation.step(control, &bytes, protocols).expect("the disk is sound");
    }
    if let Some(disk) = &disk {
        start(&disk.after_kill(), 1).work().expect("the disk is sound");
    }
}

impl Conversation {
    pub fn new(machine: Machine) -> Self {
        let open_mq = Service::new(machine.broker.clone(), Default::default());
        Self { clients: Default::default(), ums: None, open_mq, machine }
    }

    pub fn step(
        &mut self,
        control: u8,
        bytes: &[u8],
        protocols: &[Protocol],
    ) -> ferrymq_store::Result<()> {
        let number = control & 3;
        self.machine.wait(PAUSES[usize::from(control >> 5)]);
        if control & CONNECTS == 0 {
            self.send(control, bytes);
        } else {
            self.clients[usize::from(number)] = None;
            if let [protocol, progress, ..] = *bytes {
                let protocols = if number < 2 { protocols } else { &Protocol::ALL };
                let protocol = protocols[usize::from(protocol) % protocols.len()];
                let mut client = protocol.open(self);
                if let Some(client) = client.as_mut().filter(|_| progress > 0) {
                    client.reads.push_back(protocol.greeting(number, progress > 1));
                }
                self.clients[usize::from(number)] = Some((protocol, client));
            }
        }
        self.settle()
    }

    fn send(&mut self, control: u8, bytes: &[u8]) {
        let is_raw = control & IS_RAW != 0;
        match &mut self.clients[usize::from(control & 3)] {
            Some((protocol, Some(client))) => {
                let bytes = if is_raw { bytes.to_vec() } else { protocol.wrap(bytes) };
                let size = if control & IS_CUT_UP == 0 { usize::MAX } else { bytes.len() % 23 + 1 };
                client.reads.extend(bytes.chunks(size).map(<[u8]>::to_vec));
            }
            Some((_, None)) => {
                let caller = self.ums.get_or_insert_with(|| Caller::new(self.open_mq.clone()));
                caller.call(bytes, is_raw);
            }
            None => {}
        }
    }

    fn settle(&mut self) -> ferrymq_store::Result<()> {
        for _ in 0..MAX_ROUNDS {
            self.machine.work()?;
            let mut is_idle = true;
            for slot in &mut self.clients {
                if let Some((_, Some(client))) = slot {
                    is_idle &= !client.run();
                    if client.has_ended {
                        *slot = None;
                    }
                }
            }
            if is_idle {
                break;
            }
        }
        Ok(())
    }
}
