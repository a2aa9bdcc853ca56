//! Starts all that needs the API: the server's own duties, kube-controller-manager and kube-scheduler.

use std::time::Duration;

use coracle_components::Program;
use coracle_host::supervisor::{ChildSpec, StartingChild};
use coracle_kube::api::Probe;

use super::api::Api;
use super::server::Server;
use crate::control_plane::Controller;
use crate::elections::Election;
use crate::error::Error;

const TIMER_SLACK: Duration = Duration::from_millis(20);

/// kube-controller-manager and kube-scheduler, as far as they run.
pub struct StartingControllers<'a>(Vec<(StartingChild, &'a Probe)>);

impl<'a> Api<'a> {
    /// None of it is needed for a node to start.
    pub fn start_controllers(self) -> Result<StartingControllers<'a>, Error> {
        let server = self.server;
        self.start_duties()?;
        let plane = server.control_plane();
        let start = |controller @ Controller { name, program, probe }: &'a Controller| {
            let args = if *program == Program::KubeScheduler { plane.scheduler() } else { plane.controller_manager() };
            let spec = ChildSpec::new(name, server.site.programs.program(*program), args).unhurried(TIMER_SLACK);
            let spawn = || server.site.supervisor.spawn(spec);
            let child = match server.election_of(controller) {
                Some(election) => election.leave_at_stop(&server.site.tasks, spawn),
                None => spawn(),
            };
            Ok((child?, probe))
        };
        server.controllers.iter().map(start).collect::<Result<_, _>>().map(StartingControllers)
    }
}

impl Server {
    /// `None` on a server that can have no others.
    pub(super) fn election_of(&self, Controller { name, program, probe }: &Controller) -> Option<Election> {
        let given = &self.site.settings.server;
        let args =
            if *program == Program::KubeScheduler { &given.scheduler_args } else { &given.controller_manager_args };
        self.datastore.abilities.is_shared.then(|| Election::new(self.client.clone(), name, args, probe))
    }
}

impl StartingControllers<'_> {
    /// Returns once both pass their health checks.
    pub async fn ready(self) -> Result<(), Error> {
        for (child, probe) in self.0 {
            child.ready(|| probe.check()).await?;
        }
        Ok(())
    }
}
