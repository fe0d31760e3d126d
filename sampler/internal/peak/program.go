package peak

import (
	"strconv"
	"unsafe"

	"github.com/cilium/ebpf/asm"
)

// The maps that the program refers to.
const (
	slotsMap   = "acctd_board" // the name is part of the hash by which releases share a tracker
	entriesMap = "acctd_entries"
)

// Registers that survive helper calls. R0 to R5 are scratch.
const (
	rSlot  = asm.R6 // this CPU's slot
	rPages = asm.R7 // the change
	rIndex = asm.R8 // the counter of the loop in progress
	rState = asm.R9 // the memory cgroup's cgroup_subsys_state, and later its cgroup
)

// The stack frame.
const (
	stackWord      = -8  // where helpers read a key or write a word
	stackItem      = -16 // the counter that changed
	stackSerial    = -24
	stackAllowance = -32 // the slot's allowance after the publication in progress
	stackAdvance   = -40 // and its advance
	stackLevel     = -48 // how far below the root the cgroup is
)

// Offsets in the structs of layout.go.
const (
	headerEpoch = int16(unsafe.Offsetof(header{}.Epoch))

	slotSerial    = int16(unsafe.Offsetof(slot{}.Serial))
	slotEpoch     = int16(unsafe.Offsetof(slot{}.Epoch))
	slotLevels    = int16(unsafe.Offsetof(slot{}.Levels))
	slotAllowance = int16(unsafe.Offsetof(slot{}.Allowance))
	slotTotal     = int16(unsafe.Offsetof(slot{}.Total))
	slotShared    = int16(unsafe.Offsetof(slot{}.Shared))
	slotIDs       = int16(unsafe.Offsetof(slot{}.IDs))
	slotAdvance   = int16(unsafe.Offsetof(slot{}.Advance))
	batchPending  = int16(unsafe.Offsetof(batch{}.Pending))
	batchHighest  = int16(unsafe.Offsetof(batch{}.Highest))

	entryTotal      = int16(unsafe.Offsetof(entry{}.Total))
	entryShared     = int16(unsafe.Offsetof(entry{}.Shared))
	entrySlack      = int16(unsafe.Offsetof(entry{}.Slack))
	entryRegistered = int16(unsafe.Offsetof(entry{}.Registered))
	entrySwapped    = int16(unsafe.Offsetof(entry{}.Swapped))
	counterNow      = int16(unsafe.Offsetof(counter{}.Now))
	counterPeak     = int16(unsafe.Offsetof(counter{}.Peak))
	counterSeen     = int16(unsafe.Offsetof(counter{}.Seen))
)

// assemble returns the program:
//
//	if the item is not anonymous memory, shared memory or swap cache: return
//	if this CPU's slot is another cgroup's, or out of date: publish it, and claim it for this cgroup
//	if no cgroup on the path is registered: return
//	if the item is swap cache: mark the entries, and return
//	add the change to the slot
//	if the slot is past its allowance: publish it
//
// Only task context changes these items, and with preemption off, so a slot needs no lock.
func assemble(k kernel, h Hook, cpus int, compareSwap bool) asm.Instructions {
	p := program{kernel: k, compareSwap: compareSwap}
	exit := p.label()
	claimed := p.label() // the slot is this cgroup's
	stale := p.label()   // it is another's, or out of date
	full := p.label()    // it is past its allowance
	swapped := p.label() // the item is swap cache

	p.readArguments(h, exit)
	p.findSlot(cpus, exit)
	p.emit(
		load(asm.R2, asm.RFP, stackSerial), load(asm.R3, rSlot, slotSerial), asm.JNE.Reg(asm.R2, asm.R3, stale),
		load(asm.R2, asm.R1, headerEpoch), load(asm.R3, rSlot, slotEpoch), asm.JNE.Reg(asm.R2, asm.R3, stale),
	)
	p.mark(claimed)
	p.emit(load(asm.R1, rSlot, slotLevels), asm.JEq.Imm(asm.R1, 0, exit))
	p.emit(load(asm.R1, asm.RFP, stackItem), asm.JEq.Imm(asm.R1, p.swapCache, swapped))
	p.collect(full)
	p.mark(exit)
	p.emit(asm.Mov.Imm(asm.R0, 0), asm.Return())

	p.mark(full)
	p.chooseAllowance()
	p.chooseAdvance()
	p.publish()
	p.emit(asm.Mov.Imm(asm.R0, 0), asm.Return())

	p.mark(swapped)
	p.markSwapped()
	p.emit(asm.Mov.Imm(asm.R0, 0), asm.Return())

	// A slot starts with no allowance, so the change in hand is published at once, which grants one.
	p.mark(stale)
	p.emit(asm.Mov.Imm(asm.R1, 0), store(asm.RFP, stackAllowance, asm.R1), store(asm.RFP, stackAdvance, asm.R1))
	p.publish()
	p.claim()
	p.emit(asm.Ja.Label(claimed))
	return p.instructions
}

// program collects instructions.
type program struct {
	kernel
	compareSwap  bool
	instructions asm.Instructions
	labels       int
	marked       string // the label of the next instruction
}

func (p *program) label() string {
	p.labels++
	return "l" + strconv.Itoa(p.labels)
}

func (p *program) mark(label string) {
	if p.marked != "" { // an instruction has one label, and the verifier drops this jump
		p.emit(asm.Ja.Label(label))
	}
	p.marked = label
}

func (p *program) emit(instructions ...asm.Instruction) {
	if p.marked != "" {
		instructions[0], p.marked = instructions[0].WithSymbol(p.marked), ""
	}
	p.instructions = append(p.instructions, instructions...)
}

func load(dst, base asm.Register, at int16) asm.Instruction {
	return asm.LoadMem(dst, base, at, asm.DWord)
}

func store(base asm.Register, at int16, src asm.Register) asm.Instruction {
	return asm.StoreMem(base, at, src, asm.DWord)
}

// atomicAdd adds to a field of the entry in R5.
func atomicAdd(at int16, src asm.Register) asm.Instruction {
	return asm.AddAtomic.Mem(asm.R5, src, asm.DWord, at)
}

func loadSlotsMap(dst asm.Register) asm.Instruction {
	return asm.LoadMapValue(dst, 0, 0).WithReference(slotsMap)
}

// readKernelWord sets dst and stackWord to the word at base+at, or to 0 if it cannot be read.
func (p *program) readKernelWord(dst, base asm.Register, at int32) {
	p.emit(
		asm.Mov.Reg(asm.R3, base), asm.Add.Imm(asm.R3, at),
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, stackWord), asm.Mov.Imm(asm.R2, 8),
		asm.FnProbeReadKernel.Call(), load(dst, asm.RFP, stackWord),
	)
}

// lookUp sets R0 to the entry whose key is in stackWord.
func (p *program) lookUp(missing string) {
	p.emit(
		asm.LoadMapPtr(asm.R1, 0).WithReference(entriesMap),
		asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, stackWord),
		asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, missing),
	)
}

// readArguments fills rPages, rState, stackItem and stackSerial. Only the low half of an int argument
// is defined.
func (p *program) readArguments(h Hook, exit string) {
	args, wanted := h.arguments(), p.label()
	p.emit(
		load(asm.R2, asm.R1, args[1]), asm.Mov.Reg32(asm.R2, asm.R2),
		asm.JEq.Imm(asm.R2, p.anon, wanted), asm.JEq.Imm(asm.R2, p.swapCache, wanted), asm.JNE.Imm(asm.R2, p.shmem,
			exit),
	)
	p.mark(wanted)
	p.emit(
		store(asm.RFP, stackItem, asm.R2),
		load(rPages, asm.R1, args[2]), asm.LSh.Imm(rPages, 32), asm.ArSh.Imm(rPages, 32),
		load(rState, asm.R1, args[0]),
	)
	if h == Tracepoint { // the verifier knows this pointer's type, which saves a helper call
		p.emit(load(asm.R1, rState, int16(p.css+p.serial)))
	} else {
		at := p.memcg - p.lruvec
		if p.perNodeArg {
			at = p.memcg
		}
		p.readKernelWord(rState, rState, at)
		p.readKernelWord(asm.R1, rState, p.css+p.serial)
	}
	p.emit(store(asm.RFP, stackSerial, asm.R1), asm.Add.Imm(rState, p.css))
}

// findSlot sets rSlot, and R1 to the header.
func (p *program) findSlot(cpus int, exit string) {
	p.emit(
		asm.FnGetSmpProcessorId.Call(), asm.JGE.Imm(asm.R0, int32(cpus), exit),
		asm.Mul.Imm(asm.R0, int32(slotSize)), loadSlotsMap(asm.R1),
		asm.Mov.Reg(rSlot, asm.R1), asm.Add.Imm(rSlot, int32(headerSize)), asm.Add.Reg(rSlot, asm.R0),
	)
}

// collect adds the change to the slot, and jumps to full if that exhausts its allowance.
func (p *program) collect(full string) {
	private := p.label()
	p.addToBatch(slotTotal)
	p.emit(load(asm.R3, rSlot, slotAllowance), load(asm.R1, asm.RFP, stackItem), asm.JNE.Imm(asm.R1, p.shmem, private))
	p.addToBatch(slotShared)
	p.checkBatch(slotShared, full)
	p.mark(private)
	p.checkBatch(slotTotal, full)
}

func (p *program) addToBatch(at int16) {
	done := p.label()
	p.emit(
		load(asm.R1, rSlot, at+batchPending), asm.Add.Reg(asm.R1, rPages), store(rSlot, at+batchPending, asm.R1),
		load(asm.R2, rSlot, at+batchHighest), asm.JSLE.Reg(asm.R1, asm.R2, done), store(rSlot, at+batchHighest, asm.R1),
	)
	p.mark(done)
}

// checkBatch holds both the rise and the fall from the highest point below the allowance, which is in R3.
func (p *program) checkBatch(at int16, full string) {
	p.emit(
		load(asm.R1, rSlot, at+batchPending), asm.JSGE.Reg(asm.R1, asm.R3, full),
		load(asm.R2, rSlot, at+batchHighest), asm.Sub.Reg(asm.R2, asm.R1), asm.JSGE.Reg(asm.R2, asm.R3, full),
	)
}

// claim gives the slot to the cgroup in rState, and lists the registered cgroups on the way down to it.
// The count stays in the slot and not in a register, which spares the verifier a state for each value.
func (p *program) claim() {
	loop, next, done := p.label(), p.label(), p.label()
	p.emit(
		load(asm.R1, asm.RFP, stackSerial), store(rSlot, slotSerial, asm.R1),
		loadSlotsMap(asm.R1), load(asm.R1, asm.R1, headerEpoch), store(rSlot, slotEpoch, asm.R1),
		asm.Mov.Imm(asm.R1, 0), store(rSlot, slotLevels, asm.R1),
	)
	p.readKernelWord(rState, rState, p.cgroup)
	p.readKernelWord(asm.R1, rState, p.level)
	p.emit(asm.LoadMem(asm.R1, asm.RFP, stackWord, asm.Word), store(asm.RFP, stackLevel, asm.R1),
		asm.Mov.Imm(rIndex, 1))
	p.mark(loop)
	p.emit(
		load(asm.R1, asm.RFP, stackLevel), asm.JGT.Reg(rIndex, asm.R1, done),
		asm.Mov.Reg(asm.R1, rIndex), asm.LSh.Imm(asm.R1, 3), asm.Add.Reg(asm.R1, rState),
	)
	p.readKernelWord(asm.R1, asm.R1, p.ancestors)
	if !p.ancestorIDs {
		p.readKernelWord(asm.R1, asm.R1, p.node)
		p.readKernelWord(asm.R1, asm.R1, p.id)
	}
	p.lookUp(next)
	p.emit(
		load(asm.R1, rSlot, slotLevels), asm.JGE.Imm(asm.R1, maxLevels, done),
		asm.Mov.Reg(asm.R2, asm.R1), asm.LSh.Imm(asm.R2, 3), asm.Add.Reg(asm.R2, rSlot),
		load(asm.R3, asm.RFP, stackWord), store(asm.R2, slotIDs, asm.R3),
		asm.Add.Imm(asm.R1, 1), store(rSlot, slotLevels, asm.R1),
	)
	p.mark(next)
	p.emit(asm.Add.Imm(rIndex, 1), asm.JLE.Imm(rIndex, maxDepth, loop))
	p.mark(done)
}
