// `generate_rules` and `generate_constants`: a first rules file, and its names for C++, Python and Rust. Main thread.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "control/cli/commands.h"
#include "control/cli/names.h"
#include "control/cli/output.h"
#include "proto/rules.h"
#include "proto/text.h"

namespace mx::cli {
namespace {

struct Constant {
  std::string name;
  std::uint32_t number;
  std::string comment;
};

struct ConstantGroup {
  std::string name;
  std::vector<Constant> constants;
};

struct Constants {
  std::string fingerprint;
  std::vector<ConstantGroup> groups;
};

struct Language {
  std::string_view name;
  std::string_view taken_words;  // each between spaces
};

// With the macros that nearly every program has defined.
constexpr Language kCxx{
    "C++",
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl"
    " concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default"
    " delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long"
    " mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this"
    " thread_local throw true try typedef typeid typename union unsigned using virtual void volatile wchar_t while xor"
    " xor_eq EOF NULL errno get_name "};

constexpr Language kPython{
    "Python",
    " False None True and as assert async await break class continue def del elif else except finally for from global"
    " if import in is lambda nonlocal not or pass raise return try while with yield get_name idtoname "};

// With the parameters of get_name(), which a constant of the same name would turn into patterns.
constexpr Language kRust{
    "Rust",
    " _ Self abstract as async await become box break const continue crate do dyn else enum extern false final fn for"
    " gen if impl in let loop macro match mod move mut override priv pub ref return self static struct super trait true"
    " try type typeof unsafe unsized use virtual where while yield get_name number fallback "};

constexpr std::string_view kGeneratedNotice = "Written by `mxcontrol generate_constants`. Edit the rules file instead.";

std::optional<std::string> why_no_identifier(const std::string& name, const Language& language) {
  const auto is_word_byte = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; };
  if (!std::all_of(name.begin(), name.end(), is_word_byte)) return "use only A-Z, a-z, 0-9 and _";
  if (std::isdigit(static_cast<unsigned char>(name.front())) != 0) return "it starts with a digit";
  if (name.starts_with("__")) return "names that start with __ are reserved";
  if (language.taken_words.find(" " + name + " ") != std::string_view::npos) return "it is a reserved word";
  return std::nullopt;
}

void check_identifiers(const Constants& all, const Language& language, const std::string& path) {
  for (const ConstantGroup& group : all.groups) {
    for (const Constant& constant : group.constants) {
      if (const auto why = why_no_identifier(constant.name, language)) {
        throw std::runtime_error(fmt::format("{}: {} (number {} among the {}) is no valid {} identifier: {}", path,
                                             proto::in_quotes(constant.name), constant.number, group.name,
                                             language.name, *why));
      }
    }
  }
}

// In C++ a backslash at the end, or its trigraph, would make the next line part of the comment.
std::string trailing_comment(std::string_view marker, const std::string& comment) {
  std::string text = proto::printable(comment);
  text.erase(text.find_last_not_of(' ') + 1);
  if (text.ends_with('\\') || text.ends_with("?\?/")) text += '.';
  return text.empty() ? "" : fmt::format("  {} {}", marker, text);
}

// Not `inline`: the loader would give two plugins with different rules the same values.
std::string cxx_header(const Constants& all) {
  std::string text = fmt::format(
      "// {}\n#pragma once\n\n#include <cstdint>\n\nnamespace multiplexer {{\n\n"
      "constexpr char RULES_FINGERPRINT[] = \"{}\";\n",
      kGeneratedNotice, all.fingerprint);
  for (const ConstantGroup& group : all.groups) {
    text += fmt::format("\nnamespace {} {{\n", group.name);
    for (const Constant& constant : group.constants) {
      text += fmt::format("constexpr std::uint32_t {} = {};{}\n", constant.name, constant.number,
                          trailing_comment("//", constant.comment));
    }
    text +=
        "\nconstexpr const char* get_name(std::uint32_t number_, const char* unknown_ = \"UNKNOWN\") {\n"
        "  switch (number_) {\n";
    for (const Constant& constant : group.constants) {
      text += fmt::format("    case {}: return \"{}\";\n", constant.number, constant.name);
    }
    text += fmt::format("    default: return unknown_;\n  }}\n}}\n}}  // namespace {}\n", group.name);
  }
  return text + "\n}  // namespace multiplexer\n";
}

std::string python_module(const Constants& all) {
  std::string text = fmt::format("# {}\n\nRULES_FINGERPRINT = \"{}\"\n", kGeneratedNotice, all.fingerprint);
  for (const ConstantGroup& group : all.groups) {
    // The method comes first, where no constant can hide a builtin that it uses.
    text += fmt::format(
        "\n\nclass {}:\n    @classmethod\n    def get_name(cls, type, default=\"UNKNOWN\"):\n"
        "        return cls.idtoname.get(type, default)\n\n",
        group.name);
    std::string names;
    for (const Constant& constant : group.constants) {
      text += fmt::format("    {} = {}{}\n", constant.name, constant.number, trailing_comment("#", constant.comment));
      names += fmt::format("        {}: \"{}\",\n", constant.number, constant.name);
    }
    text += fmt::format("\n    idtoname = {{\n{}    }}\n", names);
  }
  return text;
}

std::string python_stub(const Constants& all) {
  std::string text = fmt::format("# {}\n\nRULES_FINGERPRINT: str\n", kGeneratedNotice);
  for (const ConstantGroup& group : all.groups) {
    text += fmt::format(
        "\nclass {}:\n    @classmethod\n    def get_name(cls, type: int, default: str = ...) -> str: ...\n"
        "    idtoname: dict[int, str]\n",
        group.name);
    for (const Constant& constant : group.constants) text += fmt::format("    {}: int\n", constant.name);
  }
  return text;
}

// Comments are left out: rustc refuses those that hold a character which turns the direction of text.
std::string rust_module(const Constants& all) {
  std::string text = fmt::format("// {}\n\n#[allow(dead_code)]\npub const RULES_FINGERPRINT: &str = \"{}\";\n",
                                 kGeneratedNotice, all.fingerprint);
  for (const ConstantGroup& group : all.groups) {
    text += fmt::format("\n#[allow(dead_code, non_upper_case_globals)]\npub mod {} {{\n", group.name);
    std::string arms;
    for (const Constant& constant : group.constants) {
      text += fmt::format("    pub const {}: u32 = {};\n", constant.name, constant.number);
      arms += fmt::format("            {} => \"{}\",\n", constant.number, constant.name);
    }
    text += fmt::format(
        "\n    pub fn get_name(number: u32, fallback: &'static str) -> &'static str {{\n        match number {{\n"
        "{}            _ => fallback,\n        }}\n    }}\n}}\n",
        arms);
  }
  return text;
}

Constants read_constants(const std::string& path) {
  const proto::RulesFile file = proto::parse_rules(proto::read_rules_bytes(path), path);
  const auto group_of = [](const char* name, const auto& entries) {
    ConstantGroup group{.name = name};
    for (const auto& entry : entries) group.constants.push_back({entry.name(), entry.type(), entry.comment()});
    return group;
  };
  return {file.fingerprint, {group_of("peers", file.rules.peer()), group_of("types", file.rules.type())}};
}

bool is_standard_output(const std::string& path) { return path == "-" || path == "/dev/stdout"; }

struct ConstantsFlags {
  std::string rules;
  std::optional<std::string> cxx, python, stub, rust;
};

int generate_constants(const ConstantsFlags& flags) {
  if (!flags.cxx && !flags.python && !flags.stub && !flags.rust)
    throw UsageError("name an output: --cxx, --python, --pyi or --rust");
  const Constants all = read_constants(flags.rules);
  std::vector<std::pair<std::string, std::string>> outputs;  // nothing is written until all of it is known to be good
  const auto plan = [&](const std::optional<std::string>& path, const Language& language, const auto& generate) {
    if (!path) return;
    std::error_code absent;
    if (std::filesystem::equivalent(*path, flags.rules, absent)) throw UsageError(*path + " is the rules file itself");
    check_identifiers(all, language, flags.rules);
    outputs.emplace_back(*path, generate(all));
  };
  plan(flags.python, kPython, python_module);
  plan(flags.stub, kPython, python_stub);
  plan(flags.cxx, kCxx, cxx_header);
  plan(flags.rust, kRust, rust_module);
  for (const auto& [path, text] : outputs) {
    OutputFile file(path, "w");
    file.write(text);
    file.flush();
  }
  if (std::none_of(outputs.begin(), outputs.end(),
                   [](const auto& output) { return is_standard_output(output.first); })) {
    for (const auto& output : outputs) print_line(proto::printable(output.first));
  }
  return kSucceeded;
}

int generate_rules(const std::string& path) {
  OutputFile file(path, "wx");
  try {
    file.write(system_rules());
    file.flush();
  } catch (const std::exception&) {
    if (path != "-") std::remove(path.c_str());  // half a file would stop the next attempt
    throw;
  }
  if (path != "-") print_line(proto::printable(path));
  return kSucceeded;
}

}  // namespace

void add_generate_commands(Command& program) {
  const auto path = std::make_shared<std::string>();
  Command rules = program.subcommand("generate_rules", "Write a first rules file, with the system's types");
  rules.text("FILE", "", *path, "Where to write, - for standard output; never overwritten").required();
  rules.action([path] { return generate_rules(*path); });

  const auto flags = std::make_shared<ConstantsFlags>();
  Command constants = program.subcommand("generate_constants", "Write a rules file's types as C++, Python or Rust");
  constants.details("An output of - is standard output. A name that is no valid identifier is refused.");
  constants.text("RULES,--rules", "", flags->rules, "The rules file").required();
  constants.file("--cxx", flags->cxx, "A header with multiplexer::peers and multiplexer::types");
  constants.file("--python", flags->python, "A module with the classes peers and types");
  constants.file("--pyi", flags->stub, "That module's type stub");
  constants.file("--rust", flags->rust, "A file with the modules peers and types");
  constants.action([flags] { return generate_constants(*flags); });
}

}  // namespace mx::cli
