//! redis-py, and its pool of connections.

use super::drivers::DriverCall;
use super::drivers::Protocol::*;
use super::entry::Library;
use super::entry::Trigger::*;

/// The pool's settings are behind a property in later versions.
const fn to_server(call: DriverCall) -> DriverCall {
    let host = &[
        "self.connection_pool._connection_kwargs.host",
        "self.connection_pool.connection_kwargs.host",
    ];
    let port = &[
        "self.connection_pool._connection_kwargs.port",
        "self.connection_pool.connection_kwargs.port",
    ];
    call.to(host, port).known_by(&[])
}

const COMMAND: DriverCall = to_server(DriverCall::begins(Redis, &["args.0"]));
const PIPELINE: DriverCall = to_server(DriverCall::begins(RedisPipeline, &["self.command_stack"]));

pub const LIBRARY: Library = Library {
    package: "redis",
    lock_waits: &["BlockingConnectionPool.get_connection"],
    triggers: &[
        (
            Operation(&COMMAND),
            &[
                "redis*.client:Redis.execute_command",
                "redis*.client:Pipeline.immediate_execute_command",
            ],
        ),
        (Operation(&PIPELINE), &["redis*.client:Pipeline.execute"]),
    ],
    ..Library::EMPTY
};
