//! The tables of Open MQ's `imqcmd`.

use ferrymq_api::{DestinationInfo, DestinationKind, DurableInfo};
use unicode_width::UnicodeWidthStr;

use crate::output::Printable;

pub(super) fn broker(host: &str, port: u16) -> String {
    let row = vec![host.to_owned(), port.to_string()];
    table(&[("", &["Host"]), ("", &["Primary Port"])], 4, vec![row])
}

pub(super) fn destinations(all: &[DestinationInfo], is_for_queues: bool) -> String {
    let rows = all.iter().map(|it| destination_row(it, is_for_queues));
    table(&destination_headings(is_for_queues), 2, rows.collect())
}

pub(super) fn destination(info: &DestinationInfo) -> String {
    let limit = |limit: Option<u64>| limit.map_or("unlimited (-1)".to_owned(), |it| it.to_string());
    let limits = &info.limits;
    let rows = [
        ("Destination Name", Printable(&info.name).to_string()),
        ("Destination Type", type_of(info)),
        ("Destination State", "RUNNING".to_owned()),
        ("Current Number of Messages", info.messages.to_string()),
        ("Current Message Bytes", info.bytes.to_string()),
        ("Current Number of Consumers", info.consumers.to_string()),
        ("Max Number of Messages", limit(limits.max_messages)),
        ("Max Total Message Bytes", limit(limits.max_bytes)),
        ("Max Number of Active Consumers", limit(limits.has_one_active_consumer.then_some(1))),
        ("Limit Behavior", limits.behavior().to_owned()),
    ];
    rows.map(|(label, value)| format!("{label:<34}{value}\n")).concat()
}

pub(super) fn durables(all: &[DurableInfo]) -> String {
    let headings: [Group; 6] = [
        ("", &["Name"]),
        ("", &["Client ID"]),
        ("", &["Destination Name"]),
        ("", &["Durable"]),
        ("Number of", &["Messages"]),
        ("Durable Sub.", &["State"]),
    ];
    let row = |it: &DurableInfo| {
        let state = if it.consumers > 0 { "ACTIVE" } else { "INACTIVE" };
        let sharers = if it.is_shared { format!("[{}]jms", it.consumers) } else { String::new() };
        let names = [&it.name, &it.client_id, &it.topic].map(|it| Printable(it).to_string());
        let figures = ["true".to_owned(), it.messages.to_string(), format!("{state}{sharers}")];
        names.into_iter().chain(figures).collect()
    };
    table(&headings, 3, all.iter().map(row).collect())
}

fn type_of(destination: &DestinationInfo) -> String {
    let kind = if destination.kind == DestinationKind::Queue { "Queue" } else { "Topic" };
    let suffix = if destination.temporary { " (temporary)" } else { "" };
    format!("{kind}{suffix}")
}

/// A heading, above those of its columns.
type Group<'a> = (&'a str, &'a [&'a str]);

fn destination_headings(is_for_queues: bool) -> [Group<'static>; 6] {
    let both: &[_] = &["Total", "Wildcard"];
    let (producers, consumers): (&[_], &[_]) =
        if is_for_queues { (&[""], &["Active", "Backup"]) } else { (both, both) };
    [
        ("Name", &[""]),
        ("Type", &[""]),
        ("State", &[""]),
        ("Producers", producers),
        ("Consumers", consumers),
        ("Msgs", &["Count", "Remote", "UnAck", "InDelay", "Avg Size"]),
    ]
}

/// A dash stands for what FerryMQ does not count.
fn destination_row(destination: &DestinationInfo, is_for_queues: bool) -> Vec<String> {
    let DestinationInfo { name, consumers, messages, unacknowledged, bytes, .. } = destination;
    let name = Printable(name).to_string();
    let mut row = vec![name, type_of(destination), "RUNNING".to_owned(), "-".to_owned()];
    if is_for_queues {
        row.extend([consumers.to_string(), "0".to_owned()]);
    } else {
        row.extend(["-".to_owned(), consumers.to_string(), "-".to_owned()]);
    }
    row.extend([messages.to_string(), "0".to_owned(), unacknowledged.to_string(), "-".to_owned()]);
    row.push(format!("{:.1}", *bytes as f64 / (*messages).max(1) as f64));
    row
}

fn table(groups: &[Group], gap: usize, rows: Vec<Vec<String>>) -> String {
    let mut upper = Vec::new();
    let mut lower = Vec::new();
    for (heading, columns) in groups {
        for (at, column) in columns.iter().enumerate() {
            upper.push(if at == 0 { *heading } else { "" }.to_owned());
            lower.push((*column).to_owned());
        }
    }
    let titles: Vec<_> = [upper, lower].into_iter().filter(|it| !it.concat().is_empty()).collect();
    let width =
        |at: usize| titles.iter().chain(&rows).map(|row| row[at].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..titles[0].len()).map(width).collect();
    let lines = |rows: &[Vec<String>]| -> String {
        let cell = |(text, width): (&String, &usize)| {
            text.clone() + &" ".repeat(width + gap - text.width())
        };
        let line = |row: &Vec<String>| row.iter().zip(&widths).map(cell).collect::<String>();
        rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
    };
    let rule = "-".repeat(widths.iter().map(|width| width + gap).sum::<usize>() - gap);
    format!("{rule}\n{}{rule}\n{}", lines(&titles), lines(&rows))
}
