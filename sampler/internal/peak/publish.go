package peak

import "github.com/cilium/ebpf/asm"

// This file is the part of the program that writes to entries, which CPUs share.

// chooseAllowance sets stackAllowance by the state of the lowest registered cgroup.
func (p *program) chooseAllowance() {
	full, done := p.label(), p.label()
	p.emit(
		load(asm.R1, rSlot, slotLevels), asm.Sub.Imm(asm.R1, 1), asm.And.Imm(asm.R1, maxLevels-1),
		asm.LSh.Imm(asm.R1, 3), asm.Add.Reg(asm.R1, rSlot), load(asm.R1, asm.R1, slotIDs), store(asm.RFP, stackWord,
			asm.R1),
	)
	p.lookUp(full)
	p.emit(
		load(asm.R1, asm.R0, entrySlack+counterNow), load(asm.R2, rSlot, slotAllowance), asm.Sub.Reg(asm.R1, asm.R2),
		load(asm.R2, asm.R0, entryTotal+counterNow), asm.ArSh.Imm(asm.R2, slackShift),
		asm.Add.Imm(asm.R2, slackBudget), asm.JSLT.Reg(asm.R1, asm.R2, full),
		asm.Mov.Imm(asm.R1, smallBatch), store(asm.RFP, stackAllowance, asm.R1), asm.Ja.Label(done),
	)
	p.mark(full)
	p.emit(asm.Mov.Imm(asm.R1, fullBatch), store(asm.RFP, stackAllowance, asm.R1))
	p.mark(done)
}

// chooseAdvance sets stackAdvance to half the new allowance if memory is rising or falling in small
// steps. Large steps are published at once and leave nothing behind.
func (p *program) chooseAdvance() {
	const smallStep = smallBatch / 4
	done := p.label()
	p.emit(
		asm.Mov.Imm(asm.R1, 0), load(asm.R2, rSlot, slotAllowance), asm.JEq.Imm(asm.R2, 0, done),
		asm.JSGT.Imm(rPages, smallStep, done), asm.JSLT.Imm(rPages, -smallStep, done),
		load(asm.R1, asm.RFP, stackAllowance), asm.RSh.Imm(asm.R1, 1),
		asm.JSGT.Imm(rPages, 0, done), asm.Neg.Imm(asm.R1, 0),
	)
	p.mark(done)
	p.emit(store(asm.RFP, stackAdvance, asm.R1))
}

// eachEntry runs body with each of the slot's entries in R5.
func (p *program) eachEntry(body func(next string)) {
	loop, next, done := p.label(), p.label(), p.label()
	p.emit(asm.Mov.Imm(rIndex, 0))
	p.mark(loop)
	p.emit(
		load(asm.R1, rSlot, slotLevels), asm.JGE.Reg(rIndex, asm.R1, done),
		asm.Mov.Reg(asm.R1, rIndex), asm.LSh.Imm(asm.R1, 3), asm.Add.Reg(asm.R1, rSlot),
		load(asm.R1, asm.R1, slotIDs), store(asm.RFP, stackWord, asm.R1),
	)
	p.lookUp(next)
	p.emit(
		asm.Mov.Reg(asm.R5, asm.R0),
		load(asm.R1, asm.R5, entryRegistered), load(asm.R2, rSlot, slotEpoch), asm.JGT.Reg(asm.R1, asm.R2, next),
	)
	body(next)
	p.mark(next)
	p.emit(asm.Add.Imm(rIndex, 1), asm.JLT.Imm(rIndex, maxLevels, loop))
	p.mark(done)
}

// markSwapped notes what some kernels' files no longer show once a task has ended.
func (p *program) markSwapped() {
	p.eachEntry(func(next string) {
		p.emit(
			asm.JSLE.Imm(rPages, 0, next), load(asm.R1, asm.R5, entrySwapped), asm.JNE.Imm(asm.R1, 0, next),
			store(asm.R5, entrySwapped, rPages),
		)
	})
}

// publish empties the slot into each of its entries, and gives it the allowance and advance on the stack.
func (p *program) publish() {
	p.eachEntry(func(next string) {
		p.emit(load(asm.R0, rSlot, slotAdvance), load(asm.R4, asm.RFP, stackAdvance))
		p.publishBatch(slotTotal, entryTotal)
		p.emit(asm.Mov.Imm(asm.R0, 0), asm.Mov.Imm(asm.R4, 0))
		p.publishBatch(slotShared, entryShared)
		p.emit(
			load(asm.R1, asm.RFP, stackAllowance), load(asm.R2, rSlot, slotAllowance), asm.Sub.Reg(asm.R1, asm.R2),
			asm.JEq.Imm(asm.R1, 0, next), atomicAdd(entrySlack+counterNow, asm.R1),
			load(asm.R1, asm.R5, entrySlack+counterNow),
		)
		p.raise(entrySlack)
	})
	p.emit(
		load(asm.R1, asm.RFP, stackAdvance), store(rSlot, slotAdvance, asm.R1),
		load(asm.R1, asm.RFP, stackAllowance), store(rSlot, slotAllowance, asm.R1), asm.Mov.Imm(asm.R1, 0),
		store(rSlot, slotTotal+batchPending, asm.R1), store(rSlot, slotTotal+batchHighest, asm.R1),
		store(rSlot, slotShared+batchPending, asm.R1), store(rSlot, slotShared+batchHighest, asm.R1),
	)
}

// publishBatch adds a batch to a counter of the entry in R5, and replaces the advance in R0 by that in R4.
// It offers as a maximum what the counter would have read at the batch's highest point, without either advance.
// The counter is read after the addition, so of two CPUs that add at once, at least one sees the sum.
func (p *program) publishBatch(from, to int16) {
	done := p.label()
	p.emit(
		load(asm.R2, rSlot, from+batchPending), load(asm.R3, rSlot, from+batchHighest),
		asm.Add.Reg(asm.R2, asm.R4), asm.Sub.Reg(asm.R2, asm.R0),
		asm.Mov.Reg(asm.R1, asm.R2), asm.Or.Reg(asm.R1, asm.R3), asm.JEq.Imm(asm.R1, 0, done),
		atomicAdd(to+counterNow, asm.R2),
		load(asm.R1, asm.R5, to+counterNow), asm.Sub.Reg(asm.R1, asm.R2), asm.Sub.Reg(asm.R1,
			asm.R0), asm.Add.Reg(asm.R1, asm.R3),
	)
	p.raise(to)
	p.mark(done)
}

// swapTries is how often a CPU tries to swap a maximum in. A program cannot loop until it succeeds.
const swapTries = 3

// raise makes the maximum of a counter of the entry in R5 at least R1.
//
// Where swapping fails, or the kernel is older than 5.12 and has none, it adds the difference to Peak.
// Two CPUs that do so at once overshoot, but lose nothing, since Peak only grows. Seen gets a plain
// store, which can lose a race but only ever holds a value that was offered. The next undisturbed
// maximum makes the two agree again.
func (p *program) raise(at int16) {
	raised, done := p.label(), p.label()
	p.emit(load(asm.R0, asm.R5, at+counterPeak), asm.JSLE.Reg(asm.R1, asm.R0, raised))
	for try := 0; p.compareSwap && try < swapTries; try++ {
		swap := asm.CmpXchg.Mem(asm.R5, asm.R1, asm.DWord, at+counterPeak)
		swap.Constant = int64(asm.CmpXchg >> 8) // the assembler would leave this 0, which means add
		p.emit(asm.Mov.Reg(asm.R2, asm.R0), swap, asm.JEq.Reg(asm.R0, asm.R2, raised),
			asm.JSLE.Reg(asm.R1, asm.R0, raised))
	}
	p.emit(asm.Mov.Reg(asm.R2, asm.R1), asm.Sub.Reg(asm.R2, asm.R0), atomicAdd(at+counterPeak, asm.R2))
	p.mark(raised)
	p.emit(load(asm.R0, asm.R5, at+counterSeen), asm.JSLE.Reg(asm.R1, asm.R0, done),
		store(asm.R5, at+counterSeen, asm.R1))
	p.mark(done)
}
