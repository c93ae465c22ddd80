//! Measures a fit's calibration, by judging each row against its group without it.

use std::sync::Mutex;

use super::calibration::{Calibration, Histogram, LEAST_ROWS};
use super::{Cases, Judge};
use crate::engine::Engine;
use crate::error::Result;
use crate::kernel::Backends;
use crate::key::Encoder;
use crate::parallel;
use crate::prior::{Assigner, Priors};
use crate::read::{Scan, numbers};
use crate::reduce::{Groups, RowCounts, Transform, usable};

/// Reads the rows once more; if the groups do not fit in memory, once for each share that does.
pub fn calibrate(
    scan: &Scan,
    groups: &mut Groups,
    priors: &Priors,
    transform: Option<Transform>,
    backends: &Backends,
    engine: &Engine,
) -> Result<Option<Calibration>> {
    let judge = Judge::new(priors.table(), backends, scan.weight().unwrap_or(0))?;
    let (assigner, total) = (Assigner::new(priors, &groups.keys)?, Mutex::new(Histogram::new()));
    for partitions in groups.sweeps(engine.spare_bytes)? {
        let lookup = groups.lookup(partitions)?;
        engine.begin("calibrating", scan.weight());
        parallel::each(scan.chunks(engine), |chunk| {
            let (mut encoder, mut cases, mut histogram) =
                (Encoder::new(&groups.keys), Cases::default(), Histogram::new());
            chunk.read(|batch| {
                let (column, populations) = (numbers(&batch.values[0])?, assigner.populations_of(batch.keys)?);
                let values = usable(&column, "", transform, &mut RowCounts::default())?;
                cases.clear();
                lookup.find(
                    &mut encoder,
                    batch.keys,
                    #[inline(always)]
                    |row, moments| {
                        if let Some(moments) = moments.filter(|_| !values[row].is_nan()) {
                            let others = moments.stats().without(values[row]);
                            cases.push(values[row], others, assigner.prior_of(populations[row], others));
                        }
                    },
                )?;
                let verdicts = judge.judge(&cases)?;
                for ((value, centre), p_value) in cases.values.iter().zip(&verdicts.centres).zip(&verdicts.p_values) {
                    histogram.count(*p_value, value > centre);
                }
                Ok(())
            })?;
            total.lock().expect("adding does not panic").add(&histogram);
            Ok(())
        })?;
    }
    let calibration = Calibration::new(&total.into_inner().expect("adding does not panic"));
    if calibration.is_none() {
        engine.note(format!("not calibrated: that takes at least {LEAST_ROWS} rows"));
    }
    Ok(calibration)
}
