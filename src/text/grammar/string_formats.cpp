#include "text/grammar/string_formats.h"

#include <map>

#include <fmt/core.h>

namespace quire::grammar {
namespace {

std::string date_pattern() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  return R"(((?!0000)\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
         fourth + "|" + fourth + "00)-02-29)";
}

std::string ipv6_pattern(const std::string& ipv4) {
  const auto groups = [](int least, int most) {
    return fmt::format("([0-9a-fA-F]{{1,4}}(:[0-9a-fA-F]{{1,4}}){{{},{}}})", least - 1, most - 1);
  };
  std::string pattern = groups(8, 8) + "|::([fF]{4}:)?" + ipv4;
  // "::" stands for at least one of the eight groups.
  for (int before = 0; before <= 7; ++before) {
    pattern +=
        "|" + (before > 0 ? groups(before, before) : "") + "::" + (before < 7 ? groups(1, 7 - before) + "?" : "");
  }
  return pattern;
}

std::string uuid_pattern(std::string_view version, std::string_view variant) {
  return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
}

std::map<std::string, StringFormat, std::less<>> make_string_formats() {
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = octet + R"((\.)" + octet + "){3}";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  const std::string email = R"((?=[^@]{1,64}@)[\w%+'-]+(\.[\w%+'-]+)*@()" + label + R"(\.)+[a-zA-Z]{2,24})";

  const std::string in_path = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  const std::string path = "(/" + in_path + "*)*";
  const std::string query = R"((\?()" + in_path + "|[/?])*)?(#(" + in_path + "|[/?])*)?";
  const std::string authority = R"(([\w.~-]+(:[\w.~-]*)?@)?[a-zA-Z0-9]+([.-]+[a-zA-Z0-9]+)*(:([1-5]\d{4}|\d{1,4}))?)";
  const std::string uri =
      "([a-z][a-z0-9+.-]{0,31}://" + authority + "|file://(?=/)|(mailto|urn|tel|data):" + in_path + "+)" + path + query;
  const std::string local_reference = R"((?!//)[\w.~-]*)" + path + query;

  std::map<std::string, StringFormat, std::less<>> formats;
  const auto add = [&](std::initializer_list<std::string> names, const std::string& pattern,
                       std::optional<int> most = {}) {
    for (const std::string& name : names) formats[name] = {"^(" + pattern + ")$", most};
  };
  add({"date"}, date_pattern());
  add({"time"}, time);
  add({"date-time"}, date_pattern() + "T" + time);
  add({"duration"}, R"(P(\d{1,6}W|(?=.)(\d{1,6}Y)?(\d{1,6}M)?(\d{1,6}D)?(T(?=.)(\d{1,6}H)?(\d{1,6}M)?(\d{1,6}S)?)?))");
  add({"email", "idn-email"}, email, 254);
  add({"hostname", "idn-hostname"}, label + R"((\.)" + label + ")*", 253);
  add({"ipv4"}, ipv4);
  add({"ipv6"}, ipv6_pattern(ipv4));
  add({"ipvanyaddress"}, ipv4 + "|" + ipv6_pattern(ipv4));
  add({"uri", "url", "iri"}, uri);
  add({"uri-reference", "iri-reference"}, uri + "|" + local_reference);
  add({"uuid"}, uuid_pattern("[0-9a-fA-F]", "[0-9a-fA-F]"));
  for (const std::string version : {"1", "3", "4", "5", "6", "7", "8"}) {
    add({"uuid" + version}, uuid_pattern(version, "[89abAB]"));
  }
  add({"json-pointer"}, "(/([^~/]|~[01])*)*");
  add({"relative-json-pointer"}, R"((0|[1-9]\d*)(#|(/([^~/]|~[01])*)*))");
  add({"uri-template"}, R"(([\w.~!$&()*+,;=:@/?#-]|%[0-9a-fA-F]{2}|\{[+#./;?&]?\w+\*?(,\w+\*?)*\})*)");
  add({"byte", "base64"}, "([a-zA-Z0-9+/]{4})*([a-zA-Z0-9+/]{2}==|[a-zA-Z0-9+/]{3}=)?");
  for (const char* name : {"binary", "password", "path", "file-path", "directory-path"}) formats[name] = {};
  return formats;
}

}  // namespace

const StringFormat* find_string_format(std::string_view name) {
  static const auto formats = make_string_formats();
  const auto found = formats.find(name);
  return found != formats.end() ? &found->second : nullptr;
}

}  // namespace quire::grammar
