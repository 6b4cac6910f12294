//! Runs the real binary against a real `splinter serve`, as a user or a script would.

mod access;
mod auth;
mod authoring;
mod backup;
mod crashes;
mod damage;
mod ext;
mod format_1;
mod harness;
mod history;
mod in_flight;
mod invoke;
mod ml;
mod operate;
mod plot;
mod proxy;
mod records;
mod restarts;
mod serve;
mod shortage;
mod site;
mod tao;
mod tls;
mod tutorial;
