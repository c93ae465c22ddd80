//! Measures a fit's calibration, by judging each row against its group without it.

use std::sync::Mutex;

use arrow::array::UInt32Array;
use arrow::compute::{take, take_arrays};

use super::calibration::{Calibration, Histogram, LEAST_ROWS};
use super::{Cases, Judge};
use crate::engine::Engine;
use crate::error::Result;
use crate::kernel::Backends;
use crate::key::{Encoder, uniform};
use crate::parallel;
use crate::prior::{Assigner, Priors};
use crate::read::{Scan, numbers};
use crate::reduce::{Groups, RowCounts, Transform, usable};

/// Judging a row costs several times what fitting it does, so beyond this many a sample is judged.
/// It still shows tails down to one in 100,000.
const MOST_JUDGED: u64 = 2_000_000;

/// How the note begins that says so.
pub const NOT_CALIBRATED: &str = "not calibrated";

/// Reads the rows once more; if the groups do not fit in memory, once for each share that does.
pub fn calibrate(
    scan: &Scan,
    groups: &mut Groups,
    priors: &Priors,
    transform: Option<Transform>,
    backends: &Backends,
    engine: &Engine,
) -> Result<Option<Calibration>> {
    let rows = scan.estimated_rows();
    let (judge, stride) =
        (Judge::new(priors.table(), backends, rows.min(MOST_JUDGED))?, (rows as f64 / MOST_JUDGED as f64).max(1.0));
    let (assigner, total) = (Assigner::new(priors, &groups.keys)?, Mutex::new(Histogram::new()));
    for partitions in groups.sweeps(engine.spare_bytes)? {
        let lookup = groups.lookup(partitions)?;
        engine.begin("calibrating", scan.weight());
        parallel::each(scan.chunks(engine), |chunk| {
            let (mut encoder, mut cases, mut histogram) =
                (Encoder::new(&groups.keys), Cases::default(), Histogram::new());
            // One row at random from each stretch, so that no rhythm in the data can bias the sample.
            let number = chunk.number;
            let stretch = |index: u64| (index as f64 * stride) as u64;
            let sample = (0..).map(|index| {
                stretch(index) + ((stretch(index + 1) - stretch(index)) as f64 * uniform(index, number)) as u64
            });
            let (mut sample, mut start) = (sample.peekable(), 0);
            chunk.read(|batch| {
                let end = start + batch.values[0].len() as u64;
                let picked = UInt32Array::from_iter_values(
                    std::iter::from_fn(|| sample.next_if(|&row| row < end))
                        .map(|row| (row - start) as u32)
                        .collect::<Vec<_>>(),
                );
                start = end;
                let (keys, column) =
                    (take_arrays(batch.keys, &picked, None)?, numbers(&take(&batch.values[0], &picked, None)?)?);
                let (values, populations) =
                    (usable(&column, "", transform, &mut RowCounts::default())?, assigner.populations_of(&keys)?);
                cases.clear();
                lookup.find(
                    &mut encoder,
                    &keys,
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
        engine.note(format!("{NOT_CALIBRATED}: that takes {LEAST_ROWS} usable rows that can be read again"));
    }
    Ok(calibration)
}
