// Turns llvm-objdump's listing into instructions.
#include <set>
#include <sstream>

#include "interpreter.h"

namespace {

using std::string;

// Splits at spaces and commas outside brackets.
std::vector<string> split(const string& text) {
  std::vector<string> words(1);
  int depth = 0;
  for (const char c : text) {
    depth += (c == '[' || c == '(') - (c == ']' || c == ')');
    if (depth > 0 || (c != ' ' && c != ',')) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

bool unwrap(string& word, const string& front) {
  if (!word.starts_with(front)) return false;
  word = word.substr(front.size(), word.size() - front.size() - 1);
  return true;
}

bool parse_operand(string word, int float_bytes, Operand& o) {
  static const std::map<string, std::pair<int, int>> kNamed = {
      {"vcc", {106, 2}},     {"vcc_lo", {106, 1}},  {"vcc_hi", {107, 1}}, {"exec", {126, 2}},
      {"exec_lo", {126, 1}}, {"exec_hi", {127, 1}}, {"m0", {124, 1}}};
  unwrap(word, "lit(");
  o.sign_extended = unwrap(word, "sext(");
  o.negated = unwrap(word, "neg(");
  if (word[0] == '-' && !isdigit(word[1])) o.negated = true, word.erase(0, 1);
  o.absolute = unwrap(word, "|");

  if (const auto named = kNamed.find(word); named != kNamed.end()) {
    o.kind = Operand::kScalar;
    std::tie(o.index, o.count) = named->second;
  } else if (word == "src_scc") {
    o.kind = Operand::kScc;
  } else if (strchr("vsa", word[0]) && (word[1] == '[' || isdigit(word[1]))) {
    o.kind = word[0] == 's' ? Operand::kScalar : Operand::kVector;
    o.index = atoi(&word[word[1] == '[' ? 2 : 1]);
    if (word[1] == '[') o.count = atoi(&word[word.find(':') + 1]) - o.index + 1;
    if (word[0] == 'a') o.index += 256;
  } else if (isdigit(word[0]) || word[0] == '-') {
    o.kind = Operand::kConstant;
    const double real = atof(word.c_str());
    o.value = word.find('.') == string::npos ? strtoull(word.c_str(), nullptr, 0)
              : float_bytes == 2             ? _cvtss_sh(real, 0)
              : float_bytes == 8             ? std::bit_cast<u64>(real)
                                             : as_bits(real);
  } else {
    return word == "off" || word == "hwreg(HW_REG_MODE, 23, 1)";  // s_setreg knows no other field.
  }
  return true;
}

// Fills in the lane that each lane reads. A row is 16 lanes.
bool parse_dpp_pattern(const string& key, const string& value, int n, Instruction& i) {
  FOR_LANES {
    const int from = key == "quad_perm"         ? (l & 60) | (value[1 + 2 * (l & 3)] - '0')
                     : key == "row_shl"         ? (l % 16 + n < 16 ? l + n : -1)
                     : key == "row_shr"         ? (l % 16 >= n ? l - n : -1)
                     : key == "row_ror"         ? (l & 48) | ((l - n) & 15)
                     : key == "wave_shl"        ? (l < 63 ? l + 1 : -1)
                     : key == "wave_shr"        ? l - 1
                     : key == "wave_rol"        ? (l + 1) & 63
                     : key == "wave_ror"        ? (l - 1) & 63
                     : key == "row_mirror"      ? l ^ 15
                     : key == "row_half_mirror" ? l ^ 7
                     : key == "row_newbcast"    ? (l & 48) | n
                     : key == "row_bcast"       ? (n == 15   ? (l & 48) - 1
                                                   : l >= 32 ? 31
                                                             : -1)
                                                : -2;
    if (from == -2) return false;
    i.dpp_lane[l] = from;
  }
  return true;
}

// "[1,0,1]" is 0b101.
int parse_flags(const string& value) {
  int flags = 0, count = 0;
  for (const char c : value) {
    if (isdigit(c)) flags |= (c - '0') << count++;
  }
  return flags;
}

bool parse_modifier(const string& word, u32 encoding, Instruction& i) {
  static const std::map<string, int> kSelectors = {
      {"BYTE_0", 0}, {"BYTE_1", 1}, {"BYTE_2", 2},        {"BYTE_3", 3},
      {"WORD_0", 4}, {"WORD_1", 5}, {"DWORD", kWholeWord}};
  const size_t end = word.find_first_of(":(");
  const string key = word.substr(0, end), value = end == string::npos ? "" : word.substr(end + 1);
  const int n = strtol(value.c_str(), nullptr, 0);
  const auto set = [](auto& member, int x) { return member = x, true; };

  if (key == "nt" || key == "expcnt") return true;  // There are no caches and no exports.
  if (key == "sc0") return i.scope |= 1;
  if (key == "sc1") return i.scope |= 2;
  if (key == "vmcnt") return set(i.vmcnt, n);
  if (key == "lgkmcnt") return set(i.lgkmcnt, n);
  if (key == "offset") return set(i.offset, value.starts_with("swizzle") ? encoding & 0xffff : n);
  if (key == "offset0") return set(i.offset0, n);
  if (key == "offset1") return set(i.offset1, n);
  if (key == "bitop3") return set(i.truth_table, n);
  if (key == "clamp") return i.clamp = i.accepts & (kClamp | kFloatClamp);
  if (i.accepts & kBufferModifiers) {
    if (key == "offen") return true;
    if (key == "lds") return i.to_lds = true;
  }
  if (i.accepts & kTypeModifiers && (n <= 1 || n == 4)) {
    if (key == "cbsz") return set(i.cbsz, n);
    if (key == "blgp") return set(i.blgp, n);
  }
  if (i.accepts & (kPackedModifiers | kSelectModifiers)) {
    if (key == "op_sel") return set(i.op_sel, parse_flags(value));
    if (key == "op_sel_hi") return set(i.op_sel_hi, parse_flags(value));
  }
  if (i.accepts & kPackedModifiers) {
    if (key == "neg_lo") return set(i.neg_lo, parse_flags(value));
    if (key == "neg_hi") return set(i.neg_hi, parse_flags(value));
  }
  if (i.sdwa) {
    if (key == "dst_sel") return set(i.result_select, kSelectors.at(value));
    if (key == "src0_sel") return set(i.source_select[0], kSelectors.at(value));
    if (key == "src1_sel") return set(i.source_select[1], kSelectors.at(value));
    if (word == "dst_unused:UNUSED_PRESERVE") return i.preserves_rest = true;
    return word == "dst_unused:UNUSED_PAD";
  }
  if (key == "row_mask") return set(i.row_mask, n);
  if (key == "bank_mask") return set(i.bank_mask, n);
  if (key == "bound_ctrl") return i.bound_ctrl = true;
  return i.dpp && parse_dpp_pattern(key, value, n, i);
}

// Returns what it does not know, if anything.
string decode(Instruction& i, u32 encoding) {
  const std::vector<string> words = split(i.text);
  string name = words[0];
  i.dpp = name.ends_with("_dpp");
  i.sdwa = name.ends_with("_sdwa");
  if (i.dpp || i.sdwa || name.ends_with("_e32") || name.ends_with("_e64")) {
    name.resize(name.rfind('_'));
  }
  const auto found = opcodes.find(name);
  if (found == opcodes.end()) return "opcode " + name;
  static_cast<Opcode&>(i) = found->second;
  if ((i.dpp || i.sdwa) && !(i.accepts & kLaneModifiers)) return "opcode " + words[0];

  for (size_t k = 1; k < words.size(); ++k) {
    if (Operand o; parse_operand(words[k], i.bytes, o)) {
      if ((o.negated || o.absolute) && !(i.accepts & kSignModifiers)) return "sign in " + name;
      i.operand[i.operands++] = o;
    } else if (!parse_modifier(words[k], encoding, i)) {
      return "operand or modifier " + words[k] + " of " + name;
    }
  }
  i.returns = i.returns_with > 0 && i.operands >= i.returns_with && !i.to_lds;
  if (i.cbsz == 4 && i.blgp == 4) i.matrix_cycles /= 2;
  if (name == "s_nop") i.cycles = 4 * (i.operand[0].value + 1);
  if (name == "s_sleep") i.cycles = 4 + 64 * i.operand[0].value;
  return "";
}

void define_opcodes() {
  define_atomic_opcodes(), define_float_opcodes(), define_global_opcodes();
  define_integer_opcodes(), define_lane_opcodes(), define_lds_opcodes();
  define_matrix_opcodes(), define_narrow_opcodes(), define_scalar_opcodes();
  for (auto& [name, opcode] : opcodes) {
    const bool is_packed_32 = name.starts_with("v_pk_") && name.ends_with("32");
    opcode.excludes_overlap |= is_packed_32 || name.starts_with("v_dot");
  }
}

}  // namespace

// An instruction's line is "<tab>text   // address: encoding".
extern "C" Program* interpreter_load(const char* listing, u64 base) {
  if (opcodes.empty()) define_opcodes();
  auto* loaded = new Program{base};
  std::istringstream lines(listing);
  for (string line; getline(lines, line);) {
    const size_t comment = line.find("//");
    if (line[0] != '\t' || comment == string::npos) continue;
    Instruction& i = loaded->code.emplace_back();
    char* colon;
    i.address = strtoull(&line[comment + 3], &colon, 16);
    i.text = line.substr(1, line.find_last_not_of(' ', comment - 1));
    i.refusal = decode(i, strtoul(colon + 1, nullptr, 16));
    if (!i.refusal.empty()) {
      static_cast<Opcode&>(i) = {
          [](Wave& w, const Instruction& i) { fail("unknown " + i.refusal, i); }};
    }
    loaded->index_at[i.address] = loaded->code.size() - 1;
  }
  for (Instruction& i : loaded->code) {
    if (i.unit != Unit::kBranch) continue;
    // The listing prints the distance unsigned.
    const auto found = loaded->index_at.find(i.address + 4 + 4 * i16(i.operand[0].value));
    if (found != loaded->index_at.end()) i.target = found->second;
  }
  return loaded;
}

// All that the program holds and the decoder does not know, one a line.
extern "C" const char* interpreter_refusals(const Program* loaded) {
  static string lines;
  std::set<string> seen = {""};
  lines.clear();
  for (const Instruction& i : loaded->code) {
    if (seen.insert(i.refusal).second) lines += i.refusal + "\n";
  }
  return lines.c_str();
}

// The opcodes that have run, one a line.
extern "C" const char* interpreter_reached(const Program* loaded) {
  static string lines;
  lines.clear();
  for (const Instruction& i : loaded->code) {
    if (i.was_reached) lines += split(i.text)[0] + (i.to_lds ? "_lds\n" : "\n");
  }
  return lines.c_str();
}

// Adds to {reached, all}, without the padding.
extern "C" void interpreter_count_instructions(const Program* loaded, u64* counts) {
  for (const Instruction& i : loaded->code) {
    if (!i.text.starts_with("s_nop")) counts[0] += i.was_reached, ++counts[1];
  }
}
