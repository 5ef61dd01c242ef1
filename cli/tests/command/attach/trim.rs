//! `slimguard trim`.

use super::{MIB, Service};

fn resident(service: &Service) -> u64 {
    service.stats()["heaps"][0]["resident_bytes"].as_u64().unwrap()
}

/// Trims a service that has done `litter`.
#[track_caller]
pub fn assert_trims(service: &Service) {
    let (before, said) = (resident(service), service.ask("trim").exits(0).out);
    let mib: f64 =
        said.split_once("gave back ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    let after = resident(service);
    assert!(before > 4 * MIB && after < MIB / 2, "{before} {after}");
    assert!((mib - (before - after) as f64 / MIB as f64).abs() < 2.0, "{said} {before} {after}");
}

#[test]
fn a_busy_process_trims_by_itself() {
    let mut service = Service::start("workers load");
    service.ready();
    let said = service.ask("trim --children").exits(0).out;
    assert!(
        said.matches("gave back").count() >= 3 && said.contains("processes gave back"),
        "{said}"
    );
}

#[cfg(target_arch = "x86_64")]
mod idle {
    use super::*;

    #[test]
    fn a_process_trims_and_its_wait_goes_on() {
        for call in ["epoll", "poll", "ppoll", "sleep", "read", "futex", "suspend"] {
            let service = Service::start(&format!("litter idle={call}")).asleep();
            let mask = service.status("SigBlk");
            assert_trims(&service);
            let service = service.asleep();
            service.ask("trim").exits(0);
            let service = service.asleep();
            assert_eq!([service.status("SigBlk"), service.status("TracerPid")], [mask, "0".into()]);
            assert_eq!(service.end(), "early 0", "{call}");
        }
    }

    #[test]
    fn an_epoll_wait_with_a_timeout_ends_once_as_it_would_for_a_debugger() {
        let service = Service::start("litter idle=timed-epoll").asleep();
        assert_trims(&service);
        assert_eq!(service.asleep().end(), "early 1");
    }

    #[test]
    fn a_thread_keeps_its_registers() {
        let service = Service::start("litter registers").asleep();
        assert_trims(&service);
        assert_eq!(service.asleep().end(), "differ 0");
    }

    #[test]
    fn a_process_may_have_lost_its_first_thread() {
        let service = Service::start("litter successor idle=read");
        assert_trims(&service);
        assert_eq!(service.end(), "early 0");
    }

    #[test]
    fn a_filter_is_given_no_call_but_the_heaps_own() {
        let service = Service::start("litter filter idle=ppoll").asleep();
        assert_trims(&service);
        assert_eq!(service.end(), "early 0");
    }

    #[test]
    fn a_thread_that_could_come_to_harm_is_left_alone() {
        let services = ["litter coroutine idle=read", "litter filter idle=sleep"]
            .map(|steps| Service::start(steps).asleep());
        let commands = services
            .each_ref()
            .map(|service| super::super::Running::start(&mut service.command("trim")));
        for (service, command) in services.into_iter().zip(commands) {
            command.finish().exits(2).says("it will when it next allocates");
            assert!(resident(&service) > 4 * MIB);
            assert_eq!(service.end(), "early 0");
        }
    }
}
