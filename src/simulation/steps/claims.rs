//! Single claims.

use crate::simulation::coverage::Reached;
use crate::simulation::executor::finish;
use crate::simulation::harness::{Simulation, Step};
use crate::simulation::model::{Answer, Attempt, Ending, Settled};
use crate::{
    Claim, CompleteError, CompletionKind, ErrorKind, Key, Lease, Outcome, Result, Status, Unfinished, Verdict,
};

pub(super) fn claim(sim: &mut Simulation<'_>) -> Step {
    let key = sim.key()?;
    let (request, expected) = sim.request(key);
    expected.iter().for_each(|attempt| sim.model.start_alone(attempt));
    let claim = sim.store().claim_with(request);
    check_claim(sim, key, claim, expected)
}

/// Checks the answer to a claim. A lease is used, and left open.
pub(super) fn check_claim(
    sim: &mut Simulation<'_>,
    key: Key,
    claim: Result<Claim>,
    expected: Result<Attempt, Answer>,
) -> Step {
    let claim = sim.value(claim)?;
    sim.model.acknowledge_keys(&[key]);
    let outcome = match claim {
        Claim::Acquired(mut lease) => {
            let mut attempt = expected.unwrap_or_else(|answer| panic!("{key} was leased instead of {answer:?}"));
            sim.check_work(&lease, &attempt);
            sim.handle(&mut lease, &mut attempt.script, None);
            sim.open.leases.push((lease, attempt));
            return Ok(());
        }
        Claim::Completed(completion) => Outcome::Duplicate(completion),
        Claim::InFlight => Outcome::InFlight,
        Claim::Mismatch => Outcome::Mismatch,
        Claim::Poisoned => Outcome::Poisoned(None),
        Claim::Expired => Outcome::Expired,
    };
    let expected = expected.err().unwrap_or_else(|| panic!("{key} was {outcome:?} instead of leased"));
    sim.check_outcome(outcome, &expected);
    Ok(())
}

pub(super) fn use_lease(sim: &mut Simulation<'_>) -> Step {
    let Some((mut lease, mut attempt)) = take_lease(sim) else { return claim(sim) };
    sim.handle(&mut lease, &mut attempt.script, None);
    if sim.inputs.rng.bool() {
        let is_holder = sim.model.is_holder(&attempt);
        assert_eq!(lease.extend().map_err(|it| it.kind()), if is_holder { Ok(()) } else { Err(ErrorKind::LeaseLost) });
        if is_holder {
            sim.model.lock(&attempt);
        }
    }
    sim.open.leases.push((lease, attempt));
    Ok(())
}

pub(super) fn end_lease(sim: &mut Simulation<'_>) -> Step {
    let Some((mut lease, mut attempt)) = take_lease(sim) else { return claim(sim) };
    if sim.inputs.one_in(8) {
        sim.model.unlock(&attempt);
        return sim.dropped(lease);
    }
    sim.handle(&mut lease, &mut attempt.script, None);
    let ending = sim.ending();
    let expected = sim.model.settle(&attempt, &ending, None);
    let result = match ending {
        Ending::Completed(it) => {
            let is_success = it.kind() == CompletionKind::Success;
            let result = match (is_success, sim.inputs.one_in(3)) {
                (true, false) => lease.complete(it.result()),
                (true, true) => finish(&sim.store(), lease.complete_async(it.result())),
                (false, false) => lease.reject(it.result()),
                (false, true) => finish(&sim.store(), lease.reject_async(it.result())),
            };
            match result {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    assert_eq!(Settled::Conflict, expected);
                    return after_conflict(sim, error, attempt);
                }
                result => result.map_err(Into::into),
            }
        }
        Ending::Unfinished { counted, in_doubt } => {
            let lease = if in_doubt { lease } else { lease.nothing_applied() };
            if counted { lease.fail() } else { lease.release() }
        }
    };
    match (sim.answer(result)?, expected) {
        (Ok(()), Settled::Committed(_)) => sim.model.acknowledge_keys(&[attempt.key]),
        (Err(ErrorKind::LeaseLost), Settled::LeaseLost) => sim.coverage.add(Reached::LeaseLost, 1),
        (result, expected) => panic!("the lease on {} ended with {result:?} instead of {expected:?}", attempt.key),
    }
    Ok(())
}

fn after_conflict(sim: &mut Simulation<'_>, error: CompleteError, mut attempt: Attempt) -> Step {
    sim.coverage.add(Reached::Conflict, 1);
    if sim.inputs.rng.bool() {
        sim.model.settle(&attempt, &Ending::RELEASED, None);
        return sim.dropped(error);
    }
    attempt.restart();
    let lease = error.into_lease().expect("a conflict hands the lease back");
    sim.check_work(&lease, &attempt);
    sim.open.leases.push((lease, attempt));
    Ok(())
}

fn take_lease(sim: &mut Simulation<'_>) -> Option<(Lease, Attempt)> {
    let index = sim.inputs.rng.choice(0..sim.open.leases.len())?;
    Some(sim.open.leases.swap_remove(index))
}

pub(super) fn process(sim: &mut Simulation<'_>) -> Step {
    let key = sim.key()?;
    let (request, mut expected) = sim.request(key);
    expected.iter().for_each(|attempt| sim.model.start_alone(attempt));
    let outcome = sim.store().process_with(request, |work| {
        if sim.value(Ok(())).is_err() {
            return Ok(Vec::new());
        }
        let attempt = expected.as_mut().unwrap_or_else(|answer| panic!("the handler ran instead of {answer:?}"));
        sim.model.acknowledge_keys(&[key]);
        sim.check_work(work, attempt);
        sim.handle(work, &mut attempt.script, None);
        let (result, ending) = sim.result(&mut attempt.script);
        expected = Err(match sim.model.settle(attempt, &ending, None) {
            Settled::Committed(answer) => answer,
            _ => {
                sim.model.settle(attempt, &Ending::RELEASED, None);
                Answer::Failed
            }
        });
        result
    });
    let outcome = sim.value(outcome)?;
    sim.model.acknowledge_keys(&[key]);
    let expected = expected.err().unwrap_or_else(|| panic!("{key} was {outcome:?} and the handler did not run"));
    sim.check_outcome(outcome, &expected);
    Ok(())
}

pub(super) fn retry(sim: &mut Simulation<'_>) -> Step {
    let key = sim.key()?;
    if sim.model.is_in_flight(key) {
        assert_eq!(sim.answer(sim.store().retry(key))?, Err(ErrorKind::InFlight));
        return Ok(());
    }
    let revived = match (sim.model.status(key), sim.model.verdict(key)) {
        (Some(Status::Unfinished(it)), _) if it.poisoned => {
            Some(Unfinished { attempts: 0, poisoned: false, ..it.clone() })
        }
        (_, Verdict::Expired) => Some(Unfinished { in_doubt: true, ..Unfinished::default() }),
        _ => None,
    };
    revived.iter().for_each(|it| sim.model.record(&[key], &Status::Unfinished(it.clone())));
    assert_eq!(sim.value(sim.store().retry(key))?, revived.is_some(), "{key}");
    sim.model.acknowledge_keys(&[key]);
    Ok(())
}
