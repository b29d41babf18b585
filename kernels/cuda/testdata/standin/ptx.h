// The translator of what NVIDIA's real NVRTC makes. Each instruction of PTX becomes a closure over a thread's
// registers, and one that it does not know refuses the module.
namespace {
struct Thread {
  std::vector<Bits> registers;
  size_t next;
};

struct Program {
  // registers is how a thread starts. The constants are among them.
  std::vector<Bits> registers;
  std::vector<std::function<void(Thread &)>> code;
  std::list<std::vector<char>> variables;
};
enum { THREAD, BLOCK, PARAMETER, LOCAL, FIXED_REGISTERS };
const size_t LOCAL_BYTES = 256;

void runProgram(const void *parameter) {
  const Program &program = *running->program;
  alignas(16) char local[LOCAL_BYTES];
  Thread t = {program.registers, 0};
  t.registers[THREAD] = threadIdx.x, t.registers[BLOCK] = blockIdx.x, t.registers[PARAMETER] = Bits(parameter), t.registers[LOCAL] = Bits(local);
  while (t.next < program.code.size() && !failure) program.code[t.next++](t);
}

// reach checks an access. The compiler reads through the constant cache only what it takes to be constant.
bool reach(Bits at, size_t size, bool writes, bool isConstant) {
  if (at % size != 0) failure = "a misaligned access";
  if (findsRaces) access((void *)at, size, writes);
  if (findsRaces && !failure && isConstant && inArena((void *)at) && deviceShadows[(char *)at - arena].write.epoch >= firstEpoch)
    failure = "a kernel reads as constant what it has written";
  return !failure;
}

using Words = std::vector<std::string>;
Words split(const std::string &text, const char *separators) {
  Words words;
  for (size_t first = 0, end = 0; (first = text.find_first_not_of(separators, end)) != text.npos;)
    words.push_back(text.substr(first, (end = text.find_first_of(separators, first)) - first));
  return words;
}

bool isAmong(const std::string &word, const std::string &words) { return (" " + words + " ").find(" " + word + " ") != words.npos; }

struct Translator {
  Kernel &kernel;
  Program &program;
  std::map<std::string, size_t> registers = {{"%tid.x", THREAD}, {"%ctaid.x", BLOCK}}, labels;
  // firstOfKind is by the prefix of registers that were declared together.
  std::map<std::string, size_t> firstOfKind;

  size_t add(Bits value) { return program.registers.push_back(value), program.registers.size() - 1; }

  size_t operand(const std::string &word) {
    if (registers.count(word)) return registers[word];
    const size_t digits = word.find_first_of("0123456789");
    if (word[0] == '%') return firstOfKind.at(word.substr(0, digits)) + std::stoul(word.substr(digits));
    if (word.size() > 2 && word[0] == '0' && strchr("fd", word[1])) return registers[word] = add(std::stoull(word.substr(2), nullptr, 16));
    return registers[word] = add(std::stoull(word, nullptr, 0));
  }

  void declare(const Words &w) {
    const Bits POISON = 0x7ff8dead7fc0beef;
    if (w[0] == ".maxntid") kernel.threads = std::stoi(w[1]);
    else if (w[0] == ".param") registers[w[4]] = PARAMETER, kernel.pointers = std::stoi(w[5]) / 8;
    else if (w[0] == ".local" && std::stoul(w[5]) <= LOCAL_BYTES) registers[w[4]] = LOCAL;
    else if (w[0] == ".reg" && w.size() == 3) registers[w[2]] = add(POISON);
    else if (w[0] == ".reg") firstOfKind[w[2]] = program.registers.size(), program.registers.resize(program.registers.size() + std::stoi(w[3]), POISON);
    else if (isAmong(w[0], ".shared .global") && w[3] == ".b8") {
      std::vector<char> &bytes = program.variables.emplace_back(std::stoi(w[5]), -1);
      for (size_t i = 6; i < w.size(); i++) bytes.at(i - 6) = std::stoi(w[i]);
      registers[w[4]] = add(Bits(bytes.data()));
    } else if (!isAmong(w[0], ".version .target .address_size .visible .minnctapersm .pragma")) throw std::out_of_range("a declaration");
  }

  using Action = std::function<void(Thread &)>;

  // access takes a load or a store of one or more elements.
  Action access(const std::string &name, Type type, Words w) {
    const bool writes = name[0] == 's', isConstant = name.find(".nc") != name.npos;
    const Words place = split(writes ? w.front() : w.back(), "+");
    const size_t base = operand(place[0]), size = type.bits / 8;
    const long long offset = place.size() > 1 ? std::stoll(place[1]) : 0;
    std::vector<size_t> values;
    for (size_t i = writes; i + !writes < w.size(); i++) values.push_back(operand(w[i]));
    return [=](Thread &t) {
      const Bits at = t.registers[base] + offset;
      if (!reach(at, size * values.size(), writes, isConstant)) return;
      for (size_t i = 0; i < values.size(); i++) {
        Bits &value = t.registers[values[i]];
        if (writes) memcpy((char *)at + i * size, &value, size);
        else memcpy(&value, (char *)at + i * size, size), value = type.extend(value);
      }
    };
  }

  Action compute(const std::string &name, Type to, Type from, Words w) {
    const Formula formula = formulaOf(name, from);
    if (!formula) throw std::out_of_range("an instruction");
    w.resize(5, "0");
    const size_t result = operand(w[0]), a = operand(w[1]), b = operand(w[2]), c = operand(w[3]), d = operand(w[4]);
    const Type second = isAmong(name, "shl shr") ? Type{'u', 32} : from;
    return [=](Thread &t) {
      std::vector<Bits> &r = t.registers;
      r[result] = formula(to, from, from.extend(r[a]), second.extend(r[b]), r[c], r[d]);
    };
  }

  // halves takes a move between a register and two of half its size.
  Action halves(Type type, const Words &w) {
    const Type half = {'b', type.bits / 2};
    const size_t a = operand(w[0]), b = operand(w[1]), c = operand(w[2]);
    if (w[0].compare(0, w[0].find_first_of("0123456789"), type.bits == 32 ? "%r" : "%rd") == 0)
      return [=](Thread &t) { t.registers[a] = half.extend(t.registers[b]) | t.registers[c] << half.bits; };
    return [=](Thread &t) { t.registers[a] = t.registers[c], t.registers[b] = t.registers[c] >> half.bits; };
  }

  Action instruction(const std::string &opcode, const Words &w) {
    std::string name;
    std::vector<Type> types;
    for (const std::string &part : split(opcode, ".")) {
      if (part == "pred" || part == "bf16") types.push_back(part == "pred" ? Type{'p', 1} : Type{'B', 16});
      else if (strchr("bsuf", part[0]) && isAmong(part.substr(1), "8 16 32 64")) types.push_back({part[0], std::stoi(part.substr(1))});
      else if (!isAmong(part, "v2 v4")) name += (name.empty() ? "" : ".") + part;
    }
    if (name == "ret") return [](Thread &t) { t.next = -1; };
    if (isAmong(name, "bra bra.uni")) return [to = labels.at(w[0])](Thread &t) { t.next = to; };
    if (name == "bar.sync") return kernel.waitsForOthers = true, [](Thread &) { __syncthreads(); };
    if (isAmong(name, "ld.param ld.global ld.global.nc ld.shared ld.local st.global st.shared st.local")) return access(name, types.at(0), w);
    if (isAmong(opcode, "atom.global.or.b32 atom.global.max.u32")) {
      const Words place = split(w[1] + "+0", "+");
      return [atomic = name == "atom.global.or" ? atomicOr : atomicMax, old = operand(w[0]), base = operand(place[0]), offset = std::stoll(place[1]),
              x = operand(w[2])](Thread &t) { t.registers[old] = atomic((unsigned *)(t.registers[base] + offset), t.registers[x]); };
    }
    if (name == "shfl.sync.bfly" && w.size() == 6) {
      kernel.waitsForOthers = true;
      return [to = operand(w[0]), x = operand(w[2]), distance = operand(w[3]), mask = operand(w[5])](Thread &t) {
        std::vector<Bits> &r = t.registers;
        r[to] = __builtin_bit_cast(unsigned, __shfl_xor_sync(r[mask], __builtin_bit_cast(float, unsigned(r[x])), r[distance]));
      };
    }
    if (name == "mov" && w.size() > 2) return w.size() == 3 ? halves(types.at(0), w) : throw std::out_of_range("a vector");
    return compute(name, types.at(0), types.at(types.size() - 1), w);
  }

  Action statement(const Words &w) {
    if (w[0][0] != '@') return instruction(w[0], Words(w.begin() + 1, w.end()));
    const bool unless = w[0][1] == '!';
    return [=, predicate = operand(w[0].substr(1 + unless)), then = statement(Words(w.begin() + 1, w.end()))](Thread &t) {
      if ((t.registers[predicate] & 1) != unless) then(t);
    };
  }
};

bool translate(Kernel &kernel) {
  kernel.program = std::make_shared<Program>(Program{std::vector<Bits>(FIXED_REGISTERS)}), kernel.run = runProgram;
  Translator translator = {kernel, *kernel.program};
  std::vector<Words> statements;
  std::string line;
  try {
    for (const std::string &text : split(kernel.source, "\n")) {
      const Words w = split((line = text).substr(0, text.find("//")), " \t,;{}[]<>()=|");
      if (w.empty()) continue;
      if (w[0][0] == '.') translator.declare(w);
      else if (w[0].back() == ':') translator.labels[w[0].substr(0, w[0].size() - 1)] = statements.size();
      else statements.push_back(w);
    }
    for (const Words &w : statements) line = w[0] + " " + w.back(), kernel.program->code.push_back(translator.statement(w));
  } catch (const std::exception &) {
    return fprintf(stderr, "stand-in: this PTX is unknown: %s\n", line.c_str()), false;
  }
  return counts["PTX module"]++, true;
}
}
