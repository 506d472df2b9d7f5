//! Without the `redis` feature no connection can exist, which these types tell the compiler.

use crate::Error;
use crate::clock::Time;
use crate::redis::Fault;
use crate::redis::command::{Arg, Command, Reply};

#[derive(Clone, Debug)]
pub(crate) enum Never {}

#[derive(Clone, Debug, Default)]
pub(crate) struct Access {}

pub(crate) type Address = Never;
pub(crate) type Topology = Never;
pub(crate) type Masters = Never;
pub(crate) type Connection = Never;
pub(crate) type Pinger = Never;
pub(crate) type Inbox = Never;

impl Never {
    pub(crate) fn new(
        address: &Address,
        _: &Access,
        _: std::time::Duration,
        _: &crate::env::Env,
    ) -> Result<Topology, Error> {
        match *address {}
    }

    pub(crate) fn on_clustered(&mut self) -> bool {
        match *self {}
    }

    pub(crate) fn renewal(&self) -> Option<&Self> {
        match *self {}
    }

    pub(crate) fn due_at(&self) -> Time {
        match *self {}
    }

    pub(crate) fn begin(&self, _: Time) -> bool {
        match *self {}
    }

    pub(crate) fn bring_forward(&self, _: Time) {
        match *self {}
    }

    pub(crate) async fn log_in_again(&self) -> Result<(), Fault> {
        match *self {}
    }

    pub(crate) async fn subscribe_beside(&self, _: &[String]) -> Result<(Pinger, Inbox), Fault> {
        match *self {}
    }

    pub(crate) async fn locate(&self) -> Result<Masters, Fault> {
        match *self {}
    }

    pub(crate) async fn connect(&self) -> Result<Connection, Fault> {
        match *self {}
    }

    pub(crate) async fn subscribe(&self, _: &[String]) -> Result<(Pinger, Inbox), Fault> {
        match *self {}
    }

    pub(crate) async fn confirm(&self, _: &Masters, _: Option<&Connection>) -> Result<bool, Fault> {
        match *self {}
    }

    pub(crate) async fn identity(&self) -> Result<String, Fault> {
        match *self {}
    }

    pub(crate) fn is_cluster(&self) -> bool {
        match *self {}
    }

    pub(crate) fn key_on_each_master(&self, prefix: &str) -> Vec<String> {
        match *self {}
    }

    pub(crate) fn silent_since(&self) -> Option<Time> {
        match *self {}
    }

    pub(crate) async fn send(&self, _: &Command) -> Result<Reply, Fault> {
        match *self {}
    }

    pub(crate) async fn get(
        &self,
        _: Vec<Arg>,
        _: usize,
        _: Vec<Arg>,
    ) -> Result<(Vec<Option<(Vec<u8>, usize)>>, Vec<Reply>), Fault> {
        match *self {}
    }

    pub(crate) async fn closed(&self) -> Fault {
        match *self {}
    }

    pub(crate) async fn ping(&self) -> Result<(), Fault> {
        match *self {}
    }

    pub(crate) async fn next(&mut self) -> Option<Vec<u8>> {
        match *self {}
    }
}

pub(crate) fn digest(_: &str) -> String {
    String::new()
}
