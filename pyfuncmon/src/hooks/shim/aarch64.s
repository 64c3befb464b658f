.pushsection .text.funcmon_shims, "ax", @progbits

// Each entry point passes its own address on in x9, which no C function takes an argument in.
.globl funcmon_shims
.hidden funcmon_shims
.type funcmon_shims, @function
.balign {stride}
funcmon_shims:
.cfi_startproc
.rept {capacity}
2:  hint #34 // bti c
    adr x9, 2b
    b .Lfuncmon_call
    .balign {stride}
.endr

// The frame: x29 and x30, ten registers, the entry point, `wants_after`, and q0 to q7.
// x16 is kept because the stub for lazy binding takes the slot's address in it.
.Lfuncmon_call:
    stp x29, x30, [sp, #-240]!
    .cfi_def_cfa_offset 240
    .cfi_offset x29, -240
    .cfi_offset x30, -232
    mov x29, sp
    stp x0, x1, [sp, #16]
    stp x2, x3, [sp, #32]
    stp x4, x5, [sp, #48]
    stp x6, x7, [sp, #64]
    stp x8, x16, [sp, #80]
    str x9, [sp, #96]
    stp q0, q1, [sp, #112]
    stp q2, q3, [sp, #144]
    stp q4, q5, [sp, #176]
    stp q6, q7, [sp, #208]

    mov x2, x9
    bl {before}
    mov x17, x0
    str x1, [sp, #104]

    ldp x0, x1, [sp, #16]
    ldp x2, x3, [sp, #32]
    ldp x4, x5, [sp, #48]
    ldp x6, x7, [sp, #64]
    ldp x8, x16, [sp, #80]
    ldp q0, q1, [sp, #112]
    ldp q2, q3, [sp, #144]
    ldp q4, q5, [sp, #176]
    ldp q6, q7, [sp, #208]
    blr x17

    stp x0, x1, [sp, #16]
    str q0, [sp, #112]
    ldp x0, x1, [sp, #96]
    bl {after}
    ldp x0, x1, [sp, #16]
    ldr q0, [sp, #112]
    ldp x29, x30, [sp], #240
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
    ret
.cfi_endproc
.size funcmon_shims, . - funcmon_shims

.popsection
