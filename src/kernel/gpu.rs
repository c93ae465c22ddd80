//! Runs a plan on a GPU.
//!
//! Copies cost far more than the shader does. So each calling thread takes its own set of buffers
//! from a small ring, fills and drains their mapped memory itself, and meanwhile the other threads
//! copy or encode their blocks.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BindGroup, Buffer, BufferUsages as Usage, CommandEncoder, MapMode};

use super::device::{Device, WORKGROUP};
use super::plan::{Plan, Task};
use crate::error::Result;
use crate::prior::Model;
use crate::special::curve::Piece;

/// Rows in one dispatch: more than a block of groups, and far below the limit on workgroups.
const CHUNK_ROWS: usize = 64 << 10;
/// Half of the binding size that every device offers.
const MOST_BUFFER_BYTES: usize = 64 << 20;
/// A device that takes this long over one chunk has hung.
const PATIENCE: Duration = Duration::from_secs(120);

/// A plan, loaded onto a device.
pub struct Gpu {
    pub device: Arc<Device>,
    task: Task,
    outputs: usize,
    tables: [Buffer; 5],
    pub chunk_rows: usize,
    idle: Mutex<Vec<Slot>>,
}

/// Buffers for one chunk. While the slot is idle, `upload` is mapped.
struct Slot {
    upload: Buffer,
    inputs: Buffer,
    outputs: Buffer,
    download: Buffer,
    bindings: BindGroup,
}

impl Gpu {
    pub fn load(device: Arc<Device>, plan: &Plan) -> Result<Self> {
        let flags = [
            plan.model == Model::KnownMean,
            plan.model == Model::KnownVariance,
            plan.transform.is_some(),
            plan.wants_evidence(),
        ];
        let numbers = [plan.transform.map_or(0.0, |transform| transform.offset()), plan.threshold];
        let settings: Vec<u8> = [bytemuck::cast_slice(&flags.map(u32::from)), bytemuck::cast_slice(&numbers)].concat();
        let pieces: Vec<Piece> = plan.curves.iter().flat_map(|curve| curve.0.iter().copied()).collect();
        let mut starts = vec![0];
        plan.curves.iter().for_each(|curve| starts.push(starts[starts.len() - 1] + curve.0.len() as u32));
        let table = |contents: &[u8]| {
            // A binding cannot be empty, even if the task does not read it.
            let contents = if contents.is_empty() { &[0; 64] } else { contents };
            device.device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage: Usage::STORAGE })
        };
        use bytemuck::cast_slice as bytes;
        let tables = device.guard(|| {
            Ok([&settings, bytes(&plan.steps), bytes(&plan.hypers), bytes(&pieces), bytes(&starts)].map(table))
        })?;
        let chunk_rows = (MOST_BUFFER_BYTES / 8 / plan.outputs().max(1)).clamp(1, CHUNK_ROWS);
        Ok(Self { device, task: plan.task, outputs: plan.outputs(), tables, chunk_rows, idle: Mutex::default() })
    }

    fn slot(&self) -> Slot {
        if let Some(slot) = self.idle.lock().expect("slots are only pushed and popped").pop() {
            return slot;
        }
        let device = &self.device.device;
        let buffer = |numbers: usize, usage: Usage| {
            let mapped_at_creation = usage.contains(Usage::MAP_WRITE);
            device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size: 8 * numbers as u64,
                usage,
                mapped_at_creation,
            })
        };
        let (taken, given) = (1 + 4 * self.chunk_rows, self.outputs * self.chunk_rows);
        let (inputs, outputs) =
            (buffer(taken, Usage::STORAGE | Usage::COPY_DST), buffer(given, Usage::STORAGE | Usage::COPY_SRC));
        let entry = |(buffer, binding)| wgpu::BindGroupEntry { binding, resource: Buffer::as_entire_binding(buffer) };
        let entries: Vec<_> = self.tables.iter().chain([&inputs, &outputs]).zip(0..).map(entry).collect();
        let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.device.layout,
            entries: &entries,
        });
        let (upload, download) =
            (buffer(taken, Usage::MAP_WRITE | Usage::COPY_SRC), buffer(given, Usage::MAP_READ | Usage::COPY_DST));
        Slot { upload, inputs, outputs, download, bindings }
    }

    pub fn run(&self, inputs: [&[f64]; 4]) -> Result<Vec<Vec<f64>>> {
        self.run_repeatedly(inputs, 1)
    }

    /// Dispatches the shader `times` times for each copy, which lets a benchmark tell the two apart.
    pub fn run_repeatedly(&self, inputs: [&[f64]; 4], times: usize) -> Result<Vec<Vec<f64>>> {
        let rows = inputs[0].len();
        let mut columns: Vec<Vec<f64>> = (0..self.outputs).map(|_| Vec::with_capacity(rows)).collect();
        if self.outputs == 0 {
            return Ok(columns);
        }
        self.device.guard(|| {
            let slot = self.slot();
            for start in (0..rows).step_by(self.chunk_rows) {
                self.run_chunk(
                    &slot,
                    inputs.map(|column| &column[start..rows.min(start + self.chunk_rows)]),
                    times,
                    &mut columns,
                )?;
            }
            self.idle.lock().expect("slots are only pushed and popped").push(slot);
            Ok(columns)
        })
    }

    fn run_chunk(
        &self,
        slot: &Slot,
        inputs: [&[f64]; 4],
        times: usize,
        columns: &mut [Vec<f64>],
    ) -> Result<(), String> {
        let rows = inputs[0].len();
        let (sent, returned) = (8 * (1 + 4 * rows) as u64, 8 * (self.outputs * rows) as u64);
        let (mut view, mut offset) = (slot.upload.get_mapped_range_mut(..sent).map_err(|error| error.to_string())?, 0);
        for part in [&[rows as f64][..]].into_iter().chain(inputs).map(bytemuck::cast_slice::<f64, u8>) {
            view.slice(offset..offset + part.len()).copy_from_slice(part);
            offset += part.len();
        }
        drop(view);
        slot.upload.unmap();

        let mut commands = self.device.device.create_command_encoder(&Default::default());
        commands.copy_buffer_to_buffer(&slot.upload, 0, &slot.inputs, 0, sent);
        (0..times).for_each(|_| self.dispatch(&mut commands, slot, rows));
        commands.copy_buffer_to_buffer(&slot.outputs, 0, &slot.download, 0, returned);
        let submission = self.device.queue.submit([commands.finish()]);

        let (tell, told) = channel();
        for (buffer, mode) in [(&slot.upload, MapMode::Write), (&slot.download, MapMode::Read)] {
            let tell = tell.clone();
            buffer.map_async(mode, .., move |outcome| drop(tell.send(outcome)));
        }
        // Any thread's poll may be the one that runs these callbacks.
        let (began, mut pending) = (Instant::now(), 2);
        while pending > 0 {
            let wait = wgpu::PollType::Wait { submission_index: submission.clone(), timeout: Some(PATIENCE) };
            self.device.device.poll(wait).map_err(|error| error.to_string())?;
            match told.recv_timeout(Duration::from_millis(1)) {
                Ok(outcome) => pending -= outcome.map(|()| 1).map_err(|error| error.to_string())?,
                Err(_) if began.elapsed() > PATIENCE => return Err("it stopped answering".into()),
                Err(_) => {}
            }
        }

        let view = slot.download.get_mapped_range(..returned).map_err(|error| error.to_string())?;
        columns
            .iter_mut()
            .zip(bytemuck::cast_slice(&view).chunks_exact(rows))
            .for_each(|(column, part)| column.extend_from_slice(part));
        drop(view);
        slot.download.unmap();
        Ok(())
    }

    fn dispatch(&self, commands: &mut CommandEncoder, slot: &Slot, rows: usize) {
        let mut pass = commands.begin_compute_pass(&Default::default());
        pass.set_pipeline(self.device.pipeline(self.task));
        pass.set_bind_group(0, &slot.bindings, &[]);
        pass.dispatch_workgroups(rows.div_ceil(WORKGROUP) as u32, 1, 1);
    }
}
