//! Finding and opening a GPU with 64-bit floats, and compiling the shader for it.

use std::f64::consts::PI;
use std::fmt::Write;
use std::sync::{Arc, OnceLock};

use wgpu::{Adapter, BindGroupLayout, ComputePipeline, DeviceType, Features, ShaderModule};

use super::plan::{GAP, Kind, RATIO, REMAINDER, Task, ZERO};
use crate::error::{Error, Result, contain};
use crate::special::LN_2PI;
use crate::special::curve::TERMS;
use crate::special::student::{FRACTION_TERMS, HUGE_T, SERIES_OFFSET, SERIES_REACH, SERIES_TERMS};

pub const WORKGROUP: usize = 128;
/// The integers serve to take floats apart.
const FEATURES: Features = Features::SHADER_F64.union(Features::SHADER_INT64);
const BINDINGS: u32 = 7;

/// A Vulkan adapter. Other graphics interfaces have no 64-bit floats.
#[derive(Clone, Debug)]
pub struct GpuInfo {
    /// The adapter's name and driver.
    pub name: String,
    /// Whether it only imitates a GPU on the CPU.
    pub is_software: bool,
    /// Whether it can run the shader.
    pub has_f64: bool,
}

/// The adapters, best first.
pub fn adapters() -> Vec<(GpuInfo, Adapter)> {
    let backends = wgpu::Backends::VULKAN;
    if !wgpu::Instance::enabled_backend_features().contains(backends) {
        return Vec::new();
    }
    let descriptor = wgpu::InstanceDescriptor {
        backends,
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let mut found = contain(|| pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends)))
        .unwrap_or_default();
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::Cpu => 2,
        _ => 1,
    });
    let describe = |adapter: Adapter| {
        let (info, has_f64) = (adapter.get_info(), adapter.features().contains(FEATURES));
        (
            GpuInfo {
                name: format!("{}, {}", info.name, info.driver),
                is_software: info.device_type == DeviceType::Cpu,
                has_f64,
            },
            adapter,
        )
    };
    found.into_iter().map(describe).collect()
}

/// Whether Linux shows any GPU to this process. Asking Vulkan instead takes time, and makes Mesa print errors.
pub fn may_have_hardware() -> bool {
    let nodes = ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"];
    !cfg!(target_os = "linux") || nodes.iter().any(|node| std::path::Path::new(node).exists())
}

pub struct Device {
    pub info: GpuInfo,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub layout: BindGroupLayout,
    shader: ShaderModule,
    pipelines: [OnceLock<ComputePipeline>; 2],
    /// wgpu reports errors and a lost device through callbacks.
    failure: Arc<OnceLock<String>>,
}

impl Device {
    pub fn open(allow_software: bool) -> Result<Self> {
        let usable = adapters().into_iter().find(|(info, _)| info.has_f64 && (allow_software || !info.is_software));
        let missing =
            "no GPU with 64-bit floats (f64, through Vulkan) was found; see `groupbayes devices`, or use --backend cpu";
        let (info, adapter) = usable.ok_or_else(|| Error::Device(missing.into()))?;
        let opened = contain(|| {
            let descriptor = wgpu::DeviceDescriptor { required_features: FEATURES, ..Default::default() };
            let (device, queue) =
                pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| error.to_string())?;
            let failure = Arc::new(OnceLock::new());
            let (on_error, on_loss) = (failure.clone(), failure.clone());
            device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(error.to_string()))));
            device.set_device_lost_callback(move |_, message| {
                drop(on_loss.set(format!("the device was lost: {message}")))
            });
            let shader = device.create_shader_module(wgpu::ShaderModuleDescriptor {
                label: None,
                source: wgpu::ShaderSource::Wgsl(source().into()),
            });
            let messages = pollster::block_on(shader.get_compilation_info()).messages;
            if let Some(error) =
                messages.into_iter().find(|message| message.message_type == wgpu::CompilationMessageType::Error)
            {
                return Err(error.message);
            }
            let entry = |binding| {
                let kind = wgpu::BufferBindingType::Storage { read_only: binding + 1 < BINDINGS };
                let ty = wgpu::BindingType::Buffer { ty: kind, has_dynamic_offset: false, min_binding_size: None };
                wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
            };
            let entries: Vec<_> = (0..BINDINGS).map(entry).collect();
            let layout =
                device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
            Ok(Self { info: info.clone(), device, queue, layout, shader, pipelines: Default::default(), failure })
        });
        opened.flatten().map_err(|cause| failed(&info, &cause))
    }

    /// Runs calls to wgpu, turning every way in which it reports failure into an error.
    pub fn guard<T>(&self, calls: impl FnOnce() -> Result<T, String>) -> Result<T> {
        let outcome = contain(calls).flatten();
        self.failure.get().cloned().map_or(outcome, Err).map_err(|cause| failed(&self.info, &cause))
    }

    pub fn pipeline(&self, task: Task) -> &ComputePipeline {
        self.pipelines[task as usize].get_or_init(|| {
            let layout =
                wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[Some(&self.layout)], ..Default::default() };
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&self.device.create_pipeline_layout(&layout)),
                module: &self.shader,
                entry_point: Some(if task == Task::Posterior { "posterior" } else { "surprise" }),
                compilation_options: Default::default(),
                cache: None,
            })
        })
    }
}

fn failed(info: &GpuInfo, cause: &str) -> Error {
    Error::Device(format!("the GPU ({}) failed: {cause}", info.name))
}

/// The shader, behind the constants that it shares with the host.
fn source() -> String {
    let mut text = String::from("enable wgpu_f64;\n");
    let mut declare =
        |name: &str, value: String| writeln!(text, "const {name} = {value};").expect("strings can be written to");
    let counts = [
        ("WORKGROUP", WORKGROUP),
        ("TERMS", TERMS),
        ("ZERO", ZERO),
        ("REMAINDER", REMAINDER),
        ("GAP", GAP),
        ("RATIO", RATIO),
    ];
    let terms = [("SERIES_TERMS", SERIES_TERMS as usize), ("FRACTION_TERMS", FRACTION_TERMS as usize)];
    counts.into_iter().chain(terms).for_each(|(name, value)| declare(name, format!("{value}u")));
    let floats = [
        ("PI", PI),
        ("LN_2PI", LN_2PI),
        ("HUGE_T", HUGE_T),
        ("SERIES_OFFSET", SERIES_OFFSET),
        ("SERIES_REACH", SERIES_REACH),
    ];
    floats.into_iter().for_each(|(name, value)| declare(name, format!("{value:e}lf")));
    Kind::ALL.iter().for_each(|&kind| declare(&format!("Kind{kind:?}"), format!("{}u", kind as u32)));
    text + include_str!("../../shaders/elementary.wgsl") + include_str!("../../shaders/kernels.wgsl")
}
