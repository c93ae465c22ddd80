//! Combining states that counted different files.

use std::path::Path;

use super::{Header, Pending, State, add_groups, until_uncontested};
use crate::engine::{Engine, Resources};
use crate::error::{Error, Result, require};
use crate::key::KeySchema;
use crate::read::common_keys;
use crate::reduce::Reduction;
use crate::storage::Location;

/// What a merged state holds.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Merged {
    /// Its groups.
    pub groups: u64,
    /// The files that it has counted.
    pub files: u64,
}

/// Writes the state that one job would have reached on the files of all these states.
///
/// The states must agree on keys, value, transform and discount, and share no file. An existing
/// `output` is replaced only if it has counted nothing that the new state lacks.
pub fn merge(states: &[impl AsRef<Path>], output: impl AsRef<Path>, resources: &Resources) -> Result<Merged> {
    require(!states.is_empty(), "no states were given")?;
    let states: Vec<Location> = states.iter().map(|path| Location::parse(path.as_ref())).collect::<Result<_>>()?;
    let (output, engine) = (Location::parse(output.as_ref())?, Engine::start(resources, false)?);
    engine.run(|| until_uncontested(&output, || attempt(&states, &output, &engine)))
}

fn attempt(locations: &[Location], output: &Location, engine: &Engine) -> Result<Merged> {
    let old = output.find()?.map(State::open).transpose()?;
    let states: Vec<State> =
        locations.iter().map(|location| State::open(location.require()?)).collect::<Result<_>>()?;
    let (first, first_name) = (&states[0].header, locations[0].to_string());
    let mut header = Header { discount: first.discount, ..Header::new(first.subject.clone()) };
    for (state, name) in states.iter().zip(locations) {
        state.check_subject(&header.subject, &first_name)?;
        if state.header.discount != header.discount {
            let [own, other] = [state.header.discount, header.discount]
                .map(|discount| discount.map_or("none".into(), |factor| factor.to_string()));
            return Err(Error::State(format!("{name}: its discount is {own}, but that of {first_name} is {other}")));
        }
        if let Some((file, _)) = header.files.overlap(&state.header.files).into_iter().find(|&(_, shared)| shared) {
            return Err(Error::State(format!(
                "{name}: it has counted {file}, and so has a state before it; merging would count those rows twice"
            )));
        }
        header.files.extend(&state.header.files);
    }
    if let Some(old) = &old {
        old.check_subject(&header.subject, &first_name)?;
        if let Some((file, _)) = header.files.overlap(&old.header.files).into_iter().find(|&(_, kept)| !kept) {
            return Err(Error::State(format!(
                "{output}: replacing it would lose the rows of {file}; list it among the states, or delete it"
            )));
        }
    }
    let scans = states.iter().map(|state| state.scan(engine)).collect::<Result<Vec<_>>>()?;
    let mut reduction = Reduction::new(KeySchema::new(&common_keys(&scans)?), engine);
    scans.iter().try_for_each(|scan| add_groups(&mut reduction, scan, 1.0))?;
    let groups = reduction.finish()?;
    Pending::write(output.clone(), old.as_ref().map(|old| &old.object), &header, &groups, engine)?.commit()?;
    Ok(Merged { groups: groups.len() as u64, files: header.files.len() as u64 })
}
