#include <cstdlib>
#include <string>

#include <gmock/gmock.h>

#include "base/error.h"
#include "chat/media/address.h"
#include "chat/media/sources.h"
#include "chat/mock_site.h"
#include "support/support.h"

namespace quire::media {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using testing::MockSite;
using ::testing::Not;

std::string reply(int status, std::string_view body, std::string_view headers = "") {
  return fmt::format("HTTP/1.1 {} Any\r\nContent-Length: {}\r\n{}\r\n{}", status, body.size(), headers, body);
}

std::string redirect(std::string_view location, int status = 302) {
  return reply(status, "moved", fmt::format("Location: {}\r\nSet-Cookie: a=b\r\n", location));
}

std::string echo(const std::string& target) {
  return reply(200, target);
}

MockSite::Answer always(const std::string& bytes) {
  return [bytes](const std::string&) { return bytes; };
}

std::string refusal(const Sources& sources, const std::string& url) {
  try {
    return "loaded " + sources.load(url);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::bad_request) << error.what();
    return error.what();
  }
}

TEST(DataUrl, EverySpellingGivesTheSameBytes) {
  const Sources sources({});
  for (const char* url : {
           "data:image/png;base64,+/8AQQ==",
           "data:image/png;base64,-_8AQQ",
           "data:image/png;base64,+/8AQQ=",
           "data:text/plain;charset=utf-8;base64,+/\r\n8A\nQ Q=\n=\n",
           "DATA:image/jpg; BASE64 , +/8AQQ==",
           "data:;base64,%2B%2f8A%0AQQ%3D%3D",
           "data:base64,+/8AQQ",
           "data:image/png,%FB%ff%00A",
       }) {
    EXPECT_EQ(sources.load(url), "\xFB\xFF\0A"s) << url;
  }
  EXPECT_EQ(sources.load("data:;base64,QUI"), "AB");
  EXPECT_EQ(sources.load("data:;base64,QUJD"), "ABC");
  EXPECT_EQ(sources.load("data:;base64,"), "");
  EXPECT_EQ(sources.load("data:,5%, %-1 and %4"), "5%, %-1 and %4");
}

TEST(DataUrl, MistakesAreNamed) {
  const Sources sources({.max_bytes = 4});
  EXPECT_THAT(refusal(sources, "data:image/png;base64"), HasSubstr("no comma"));
  EXPECT_THAT(refusal(sources, "data:;base64,b'QUJD'"), HasSubstr("foreign character at offset 1"));
  EXPECT_THAT(refusal(sources, "data:;base64,QQ==QQ=="), HasSubstr("after its padding"));
  EXPECT_THAT(refusal(sources, "data:;base64,QUJDR"), HasSubstr("cut short"));
  EXPECT_THAT(refusal(sources, "QUJD"), HasSubstr("data:image/png;base64,DATA"));
  EXPECT_EQ(sources.load("data:;base64,QUJDRA=="), "ABCD");
  EXPECT_THAT(refusal(sources, "data:;base64,QUJDREU="), HasSubstr("larger than the limit"));
  EXPECT_THAT(refusal(sources, "data:,ABCDE"), HasSubstr("larger than the limit"));
}

TEST(Address, HostsAreSpelledOneWay) {
  EXPECT_EQ(Address("HTTPS://Images.Example/a").host(), "images.example");
  EXPECT_EQ(Address("https://images.example/a").port(), 443);
  EXPECT_EQ(Address("http://0x7f.1/").host(), "127.0.0.1");
  EXPECT_EQ(Address("http://[::1]:81/").host(), "[::1]");
  EXPECT_EQ(Address("http://a.example#@b.example/").host(), "a.example");
  EXPECT_EQ(Address("http://a.example/").follow("//b.example/").host(), "b.example");
  EXPECT_THAT(error_of([] { Address("http://[::1%25lo]/").host(); }), HasSubstr("zone"));
}

TEST(MediaSources, AnAllowedDomainIsAHostWithAnOptionalPort) {
  const auto error = [](const char* domain) { return error_of([&] { const Sources sources({{domain}}); }); };
  for (const char* domain : {"a.example", "A.example:8443", "[::1]", "[::1]:80"}) EXPECT_EQ(error(domain), "no error");
  for (const char* domain : {"", "*", "*.example", "https://a.example", "a.example/b", "a,b", "a:b", "a:", "u@a"}) {
    EXPECT_THAT(error(domain), HasSubstr("--allowed-media-domains takes hosts")) << domain;
  }
}

TEST(MediaSources, DownloadsFromAnAllowedHost) {
  const MockSite site(echo);
  const std::string signed_target = "/a%2Fb.png?key=x%2B%3d+y&n=1";
  EXPECT_EQ(Sources({{"127.0.0.1"}}).load(site.url(signed_target)), signed_target);
  EXPECT_EQ(Sources({{site.authority()}}).load(site.url("/a b#part")), "/a%20b");
  EXPECT_EQ(Sources({{"LocalHost"}}).load(fmt::format("HTTP://localHOST:{}", site.port())), "/");
}

TEST(MediaSources, NoOtherHostOrPortIsContacted) {
  const MockSite allowed(echo);
  const MockSite other(echo);
  for (const std::string& domain : {allowed.authority(), "localhost"s, "127.0.0.11"s}) {
    EXPECT_THAT(refusal(Sources({{domain}}), other.url()), HasSubstr(other.authority() + " is not in")) << domain;
  }
  EXPECT_THAT(refusal(Sources({}), other.url()), HasSubstr("--allowed-media-domains"));

  const Sources sources({{allowed.authority()}});
  for (const char* joint : {"@", "\\@", "%2F@"}) {
    const std::string url = "http://" + allowed.authority() + joint + other.authority();
    EXPECT_THAT(refusal(sources, url), HasSubstr("user name")) << url;
  }
  for (const char* joint : {"#@", "?@", "/@"}) {
    const std::string url = "http://" + other.authority() + joint + allowed.authority();
    EXPECT_THAT(refusal(sources, url), HasSubstr("is not in")) << url;
  }
  EXPECT_THAT(refusal(sources, allowed.url("/\0x"s)), HasSubstr("null character"));
  EXPECT_THAT(refusal(sources, allowed.url("/\r\nCookie: a")), HasSubstr("must be a valid"));
  EXPECT_THAT(refusal(sources, allowed.url(std::string(20'000, '/'))), HasSubstr("at most 16384 bytes"));
  EXPECT_THAT(allowed.requests(), IsEmpty());
  EXPECT_THAT(other.requests(), IsEmpty());
}

TEST(MediaSources, NoOtherSchemeAndNoLocalFileIsRead) {
  const testing::ScratchFolder folder;
  const std::string path = folder.write("a.png", "private");
  const MockSite other(echo);
  const Sources sources({{"127.0.0.1", "localhost"}});
  for (const std::string& url :
       {"file://" + path, "file://localhost" + path, "ftp://" + other.authority(), "gopher://" + other.authority()}) {
    EXPECT_THAT(refusal(sources, url), HasSubstr("local files are never read")) << url;
    const MockSite site(always(redirect(url)));
    EXPECT_THAT(refusal(sources, site.url()), AllOf(HasSubstr("a redirect"), HasSubstr("never read"))) << url;
  }
  for (const std::string& url : {path, "a.png"s, ""s, other.authority()}) {
    EXPECT_THAT(refusal(sources, url), HasSubstr("local files are never read")) << url;
  }
  EXPECT_THAT(other.requests(), IsEmpty());
}

TEST(MediaSources, EveryRedirectIsChecked) {
  const MockSite last(echo);
  const MockSite first([&](const std::string& target) {
    if (target == "/a/start") return redirect("../next", 301);
    if (target == "/next") return redirect(last.url("/end?key=%2B"), 307);
    return redirect("http://name:secret@" + last.authority());
  });
  EXPECT_THAT(refusal(Sources({{first.authority()}}), first.url("/a/start")),
              HasSubstr("is refused: " + last.authority() + " is not in"));
  const Sources both({{first.authority(), last.authority()}});
  EXPECT_THAT(refusal(both, first.url("/login")), AllOf(HasSubstr("password"), Not(HasSubstr("secret"))));
  EXPECT_THAT(last.requests(), IsEmpty());

  EXPECT_EQ(both.load(first.url("/a/start")), "/end?key=%2B");
  EXPECT_THAT(last.requests(), ElementsAre("GET /end?key=%2B HTTP/1.1\r\nHost: " + last.authority() +
                                           "\r\nUser-Agent: quire\r\nAccept: */*\r\n\r\n"));
}

TEST(MediaSources, RedirectsAreLimited) {
  const MockSite site(always(redirect("/again")));
  EXPECT_THAT(refusal(Sources({.allowed_domains = {"127.0.0.1"}, .max_redirects = 3}), site.url()),
              HasSubstr("limit of 3 redirects"));
  EXPECT_EQ(site.requests().size(), 4);
}

TEST(MediaSources, TheEnvironmentsProxyIsNotUsed) {
  const MockSite site(echo);
  const MockSite proxy(echo);
  setenv("http_proxy", ("http://name:secret@" + proxy.authority()).c_str(), 1);
  unsetenv("no_proxy");
  unsetenv("NO_PROXY");
  EXPECT_EQ(Sources({{site.authority()}}).load(site.url("/a")), "/a");
  EXPECT_THAT(proxy.requests(), IsEmpty());
  unsetenv("http_proxy");
}

TEST(MediaSources, SizeIsLimitedWhetherOrNotItIsDeclared) {
  const Sources sources({.allowed_domains = {"127.0.0.1"}, .max_bytes = 100'000});
  const std::string body(100'000, 'x');
  EXPECT_EQ(sources.load(MockSite(always(reply(200, body))).url()), body);
  for (const std::string& answer :
       {"HTTP/1.1 200 OK\r\nContent-Length: 100001\r\n\r\nx"s, "HTTP/1.1 200 OK\r\n\r\n" + body + "x",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nfffff\r\n" + body + "x"}) {
    EXPECT_THAT(refusal(sources, MockSite(always(answer)).url()), HasSubstr("larger than the limit"));
  }
  std::string headers;
  while (headers.size() < 70'000) headers += "Name: value\r\n";
  EXPECT_THAT(refusal(sources, MockSite(always(reply(200, "", headers))).url()), HasSubstr("headers pass the limit"));
}

TEST(MediaSources, AFailureNamesTheHostAndNotTheUrl) {
  const Sources sources({{"127.0.0.1"}});
  for (const int status : {206, 302, 404, 500}) {
    EXPECT_EQ(refusal(sources, MockSite(always(reply(status, "private"))).url("/?key=secret")),
              fmt::format("127.0.0.1 answered with status {}", status));
  }
  EXPECT_THAT(refusal(sources, MockSite(always("another protocol\r\n")).url()),
              HasSubstr("the download from 127.0.0.1 failed"));
}

TEST(MediaSources, AStalledDownloadMeetsTheTimeLimit) {
  const Sources sources({.allowed_domains = {"127.0.0.1"}, .timeout = std::chrono::milliseconds(50)});
  for (const char* answer : {"", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart"}) {
    EXPECT_THAT(refusal(sources, MockSite(always(answer)).url()), HasSubstr("time limit"));
  }
}

TEST(MediaSources, AnotherThreadCancelsADownload) {
  std::stop_source stop;
  const MockSite site([&](const std::string&) {
    stop.request_stop();
    return "";
  });
  const Sources sources({.allowed_domains = {"127.0.0.1"}, .timeout = std::chrono::hours(1)});
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(error_of([&] { sources.load(site.url(), stop.get_token()); }), HasSubstr("cancelled"));
  }
  EXPECT_EQ(site.requests().size(), 1);
}

}  // namespace
}  // namespace quire::media
