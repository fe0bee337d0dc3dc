//! Open MQ's keys for what FerryMQ does not have.

use crate::config::keys::{Key, ignored, ignored_unless, refused, refused_unless};

const OWN_USERS: &str = "FerryMQ has its own users and permissions, which always apply";
const JAVA: &str = "it tunes Java, or Open MQ's own threads and buffers";
const VERSION: &str = "it is a version of Open MQ's files that FerryMQ does not know";

pub(in crate::config::keys) const REFUSED: &[Key] = &[
    refused_unless("imq.authentication.{basic,digest}.user_repository", "file", OWN_USERS),
    refused_unless("imq.accesscontrol.type", "file", OWN_USERS),
    refused_unless(
        "imq.{,<service>.}accesscontrol.file.filename",
        "accesscontrol.properties",
        OWN_USERS,
    ),
    refused("imq.{,<service>.}accesscontrol.file.*", OWN_USERS),
    refused_unless(
        "imq.portmapper.tls.enabled",
        "false",
        "the port mapper has no TLS; use wssjms, with imq.portmapper.bind=false",
    ),
    refused(
        "{javax.net.ssl,jdk.tls}.*",
        "TLS takes its key and its trust from imq.keystore.*, and has versions 1.2 and 1.3",
    ),
];

pub(in crate::config::keys) const IGNORED: &[Key] = &[
    ignored_unless("imq.instanceconfig.version", "300", VERSION),
    ignored_unless("imq.config.version", "200", VERSION),
    ignored_unless("imq.{,<service>.}accesscontrol.enabled", "true", OWN_USERS),
    ignored("imq.user_repository.*", OWN_USERS),
    ignored_unless(
        "imq.{,<service>.}authentication.type",
        "basic",
        "passwords are stored hashed, so logins are basic and show the password to the network; protect them with ssljms or wssjms",
    ),
    ignored("imq.imqcmd.service", "it is for imqcmd, and not for the broker"),
    ignored_unless(
        "imq.portunif.enabled",
        "false",
        "jms and admin share the port mapper's port unless they have their own",
    ),
    ignored("imq.authentication.client.response.timeout", "a client has 10 seconds to log in"),
    ignored("imq.{cluster.*,brokerid}", "it is for Open MQ's clustering"),
    ignored(
        "imq.{primaryowner,broker.adminDefinedRoles}.*",
        "it describes the broker to a monitoring framework that FerryMQ lacks",
    ),
    ignored("imq.persist.*", "FerryMQ has its own store, which always syncs"),
    ignored("imq.bridge.*", "FerryMQ has no bridges; STOMP over TCP is on 61613"),
    ignored(
        "imq.{jmx,metrics,diag,debug}.*",
        "FerryMQ's figures are in its API and for Prometheus",
    ),
    ignored("{imq.log.*,imq.audit.*,java.util.logging.*,handlers}", "the log is set with log.*"),
    ignored(
        "imq.{system.*,admincreate.*,autocreate.destination.*,autocreate.queue.*,autocreate.topic.*,destination.*}",
        "the limits of destinations are set with policies",
    ),
    ignored("imq.autocreate.reaptime", "a destination stays until it is deleted"),
    ignored("imq.{transaction,txn}.*", "FerryMQ's rules for transactions are fixed"),
    ignored("imq.selector.*", "FerryMQ's rules for selectors are fixed"),
    ignored("imq.<service>.{http,https}.*", "FerryMQ has no HTTP tunnel; use wsjms or wssjms"),
    ignored("imq.{protocol,shared,memory,memory_management,green,yellow,orange,red}.*", JAVA),
    ignored("imq.{ping,packet,producer,consumer,restart,fix,message.expiration}.*", JAVA),
    ignored("imq.portmapper.{backlog,sotimeout,solinger,reuseAddress}", JAVA),
    ignored("imq.<service>.{min_threads,max_threads,threadpool_model,destroy_timeout}", JAVA),
    ignored(
        "imq.<service>.{tcp,tls,ws,wss}.{backlog,solinger,readtimeout,blocking,useChannels}",
        JAVA,
    ),
    ignored("{java,sun,com.sun,file,user}.*", JAVA),
];
