.pushsection .text.funcmon_shims, "ax", @progbits

// Each entry point passes its own address on in r10, which no C function takes an argument in.
.globl funcmon_shims
.hidden funcmon_shims
.type funcmon_shims, @function
.balign {stride}
funcmon_shims:
.cfi_startproc
.rept {capacity}
2:  endbr64
    lea r10, [rip + 2b]
    jmp .Lfuncmon_call
    .balign {stride}
.endr

// The frame: two arguments on the stack, eight registers, the entry point, `wants_after`, and xmm0 to xmm7.
// r11 is kept because some linkers' stubs for lazy binding take the slot's number in it.
.Lfuncmon_call:
    push rbp
    .cfi_def_cfa_offset 16
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    sub rsp, 224
    mov [rsp + 16], rdi
    mov [rsp + 24], rsi
    mov [rsp + 32], rdx
    mov [rsp + 40], rcx
    mov [rsp + 48], r8
    mov [rsp + 56], r9
    mov [rsp + 64], rax
    mov [rsp + 72], r11
    mov [rsp + 80], r10
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups [rsp + 96 + 16 * \n], xmm\n
    .endr
    movups xmm0, [rbp + 16]
    movups [rsp], xmm0

    mov rdx, r10
    call {before}
    mov r10, rax
    mov [rsp + 88], rdx

    mov rdi, [rsp + 16]
    mov rsi, [rsp + 24]
    mov rdx, [rsp + 32]
    mov rcx, [rsp + 40]
    mov r8, [rsp + 48]
    mov r9, [rsp + 56]
    mov rax, [rsp + 64]
    mov r11, [rsp + 72]
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups xmm\n, [rsp + 96 + 16 * \n]
    .endr
    call r10

    mov [rsp + 64], rax
    mov [rsp + 32], rdx
    movups [rsp + 96], xmm0
    mov rdi, [rsp + 80]
    mov rsi, [rsp + 88]
    call {after}
    mov rax, [rsp + 64]
    mov rdx, [rsp + 32]
    movups xmm0, [rsp + 96]
    leave
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    ret
.cfi_endproc
.size funcmon_shims, . - funcmon_shims

.popsection
