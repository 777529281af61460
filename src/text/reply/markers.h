#pragma once

#include <string_view>

/// The texts that give replies their structure, by family.
namespace quire::marker {

inline constexpr std::string_view kCall = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";

inline constexpr std::string_view kFunction = "<function=";
inline constexpr std::string_view kFunctionEnd = "</function>";
inline constexpr std::string_view kParameter = "<parameter=";
inline constexpr std::string_view kParameterEnd = "</parameter>";

inline constexpr std::string_view kKey = "<arg_key>";
inline constexpr std::string_view kKeyEnd = "</arg_key>";
inline constexpr std::string_view kValue = "<arg_value>";
inline constexpr std::string_view kValueEnd = "</arg_value>";

inline constexpr std::string_view kPythonTag = "<|python_tag|>";

inline constexpr std::string_view kMistralCalls = "[TOOL_CALLS]";
inline constexpr std::string_view kMistralId = "[CALL_ID]";
inline constexpr std::string_view kMistralArguments = "[ARGS]";

inline constexpr std::string_view kLfmCalls = "<|tool_call_start|>";
inline constexpr std::string_view kLfmCallsEnd = "<|tool_call_end|>";

inline constexpr std::string_view kGemmaCall = "<|tool_call>";
inline constexpr std::string_view kGemmaCallEnd = "<tool_call|>";
inline constexpr std::string_view kGemmaQuote = "<|\"|>";
inline constexpr std::string_view kGemmaResult = "<|tool_response>";

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kMessageEnd = "<|end|>";
inline constexpr std::string_view kHarmonyCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";

}  // namespace quire::marker
