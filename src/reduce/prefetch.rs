//! Asks for memory ahead of its use, since the rows of a reduction go to places that no processor can foresee.

#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch reads nothing and cannot fault, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: likewise, and PRFM is part of AArch64.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}
