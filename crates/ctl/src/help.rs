//! The list of commands in `--help`, in groups.

use std::fmt::Write;

use clap::Command;

/// Each group's heading, after the name of its first command.
const HEADINGS: [(&str, &str); 15] = [
    ("serve", "Run the broker"),
    ("publish", "Send and watch messages"),
    ("backup", "Keep and move data"),
    ("links", "Set up the shell"),
    ("status", "The running broker"),
    ("set_log_level", "Change a setting while it runs"),
    ("add_client", "Users"),
    ("set_permissions", "Permissions"),
    ("add_vhost", "Virtual hosts"),
    ("set_policy", "Policies"),
    ("set_vhost_limits", "Limits and parameters"),
    ("list_links", "Links to other brokers"),
    ("list_queues", "Queues and routing"),
    ("list_connections", "Connections"),
    ("export_definitions", "Definitions and feature flags"),
];

/// A command that has few others below it keeps its plain list.
pub(crate) fn with_groups(command: Command) -> Command {
    let heading_of = |it: &Command| HEADINGS.iter().find(|(first, _)| *first == it.get_name());
    let listed: Vec<_> = command.get_subcommands().filter(|it| !it.is_hide_set()).collect();
    if listed.first().and_then(|it| heading_of(it)).is_none() {
        return command;
    }
    let width = listed.iter().map(|it| it.get_name().len()).max().unwrap_or(0);
    let mut list = String::new();
    for entry in listed {
        if let Some((_, heading)) = heading_of(entry) {
            _ = write!(list, "\n{heading}:\n");
        }
        let about = entry.get_about().map(ToString::to_string).unwrap_or_default();
        _ = writeln!(list, "  {:<width$}  {about}", entry.get_name());
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{list}\nOptions:\n{{options}}\n\n\
         `{{name}} help COMMAND` describes one command."
    );
    command.help_template(template)
}
