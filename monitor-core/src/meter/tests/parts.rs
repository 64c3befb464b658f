use std::sync::mpsc;

use log_format::Part;

use super::*;
use crate::causes::waits;
use crate::sys::usage::thread_id;

/// Tests run side by side, and these share the process's collector and autograd thread.
static SHARED_WAITS: std::sync::Mutex<()> = std::sync::Mutex::new(());

/// Parts add up, so each one's least value bounds the others. Time stolen by a hypervisor may add to any.
#[track_caller]
fn assert_least(measured: &Measurement, part: Part, least_ms: u64) {
    let parts = measured.parts.unwrap();
    assert!(parts[part] >= least_ms * MS, "{part:?} in {:?}", parts.iter().collect::<Vec<_>>());
}

fn wait_for_device(body: impl FnOnce()) {
    waits::device_wait_began();
    body();
    waits::device_wait_ended();
}

fn collect(generation: u8, ns: u64) {
    waits::collection_began(generation);
    work(ns);
    waits::collection_ended();
}

#[test]
fn work_sleep_and_nested_waits_each_get_their_own_time() {
    let _alone = SHARED_WAITS.lock();
    at_each_access_level("", |rig| {
        rig.warm_up();
        let measured = rig.measure(|rig| {
            work(20 * MS);
            sleep(40 * MS);
            wait_for_device(|| {
                let inner = rig.measure(|_| wait_for_device(|| work(20 * MS)));
                assert_eq!(inner.parts.unwrap()[Part::Cpu], 0);
                collect(1, 20 * MS);
                sleep(10 * MS);
            });
        });
        assert_least(&measured, Part::Cpu, 17);
        assert_least(&measured, Part::Blocked, 38);
        assert_least(&measured, Part::Device, 28);
        assert_least(&measured, Part::Gc, 18);
        assert_eq!((measured.evidence.gc_generation, measured.evidence.gc_tid), (Some(1), 0));
        assert!(measured.evidence.core.is_some());
    });
}

#[test]
fn waiting_for_the_gil_is_gc_while_another_thread_collects() {
    let _alone = SHARED_WAITS.lock();
    at_each_access_level("", |rig| {
        waits::take_collections();
        let mut collector = 0;
        let measured = rig.measure(|_| {
            waits::gil_wait_began();
            let other = std::thread::spawn(|| {
                sleep(30 * MS);
                collect(2, 30 * MS);
                collect(0, 0);
                thread_id()
            });
            collector = other.join().unwrap();
            waits::gil_wait_ended();
        });
        let collection = waits::take_collections()[0];
        assert_eq!((collection.tid, collection.generation), (collector, 2));
        assert_near(Some(measured.parts.unwrap()[Part::Gc]), collection.duration_ns, 10 * MS);
        assert_least(&measured, Part::Gil, 15);
        assert_eq!((measured.evidence.gc_generation, measured.evidence.gc_tid), (Some(2), collector));
    });
}

#[test]
fn the_autograd_threads_wait_counts_for_its_caller_and_no_other_sleeper() {
    let _alone = SHARED_WAITS.lock();
    at_each_access_level("", |rig| {
        let (plan, (stop, stopped), (ready, is_ready)) = (rig.plan.clone(), mpsc::channel(), mpsc::channel());
        let bystander = std::thread::spawn(move || {
            Rig::for_plan(&plan).measure(|_| ready.send(()).map(|()| stopped.recv().unwrap()).unwrap())
        });
        is_ready.recv().unwrap();
        wait_for_device(|| ());
        let measured = rig.measure(|_| {
            let autograd = std::thread::Builder::new().name("pt_autograd_0".into());
            let backward = || {
                wait_for_device(|| sleep(40 * MS));
                sleep(20 * MS);
            };
            autograd.spawn(backward).unwrap().join().unwrap();
        });
        sleep(50 * MS);
        stop.send(()).unwrap();
        assert_least(&measured, Part::Device, 30);
        assert_least(&measured, Part::Blocked, 5);
        assert_eq!(bystander.join().unwrap().parts.unwrap()[Part::Device], 0);
    });
}

#[test]
fn yields_in_close_succession_are_one_wait() {
    at_each_access_level("", |rig| {
        rig.warm_up();
        let measured = rig.measure(|_| {
            let until_ns = thread_cpu_ns() + 20 * MS;
            while thread_cpu_ns() < until_ns {
                waits::driver_yielded();
            }
            for _ in 0..20 {
                work(MS);
                waits::driver_yielded();
            }
        });
        assert_least(&measured, Part::Device, 15);
        assert_least(&measured, Part::Cpu, 17);
    });
}
