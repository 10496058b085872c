// What a loaded model may do to its host.

#include <fcntl.h>
#include <sys/stat.h>

#include "guest/guest_testing.h"
#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/formats/checkpoint_writer.h"
#include "runnel/graph/control_flow.h"

namespace runnel {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// A session that is confined to the folder "model", beside which lies a file "secret".
class Confined : public testing::Test {
 protected:
  Confined() {
    create_folders(folder / "model");
    write_file(folder / "model/own", {"inside"});
    write_file(secret, {"outside"});
    session.confine_files(folder / "model");
  }

  AnyOperand given(const std::string& value) { return constant(graph, text(value)); }
  AnyOperand one(const std::string& value) { return constant(graph, text(value).reshaped({1})); }
  AnyOperand extended(const std::string& ending) { return op("StringJoin", {fed, given(ending)}); }
  Operation save(const AnyOperand& prefix) {
    return apply_op("SaveV2", {prefix, one("w"), one(""), given("v")}).operation;
  }
  AnyOperand restore(const AnyOperand& prefix) {
    return op("RestoreV2", {prefix, one("w"), one("")}, {{"dtypes", std::vector{DType::string}}});
  }
  void link(const std::string& target, const std::string& name) {
    ASSERT_EQ(symlink((folder / target).c_str(), (folder / name).c_str()), 0);
  }

  template <class Wanted>
  auto run(const Wanted& wanted, const std::string& value = "") {
    return session.run({{fed, text(value)}}, wanted);
  }
  template <class Wanted>
  void expect_denied(const Wanted& wanted, const std::string& value = "",
                     std::source_location caller = std::source_location::current()) {
    expect_throws<PermissionDenied>([&] { run(wanted, value); }, "a loaded model may not", caller);
  }

  const TempFolder folder;
  const std::string secret = folder / "secret";
  Graph graph;
  const AnyOperand fed = placeholder<std::string>(graph, "fed", {});
  Session session{graph};
};

TEST_F(Confined, ReadsUnderItsFolderAndWritesNowhere) {
  expect_near(run(op("ReadFile", {given(folder / "model/own")})), text("inside"));
  EXPECT_THAT(error_of([&] { run(op("ReadFile", {given(secret)})); }),
              AllOf(HasSubstr("PermissionDenied"), HasSubstr(secret), HasSubstr("RUNNEL_MODEL_PATHS")));
  const AnyOperand path = given(folder / "model/new");
  expect_denied(apply_op("WriteFile", {path, path}).operation);
  expect_denied(save(path));
  expect_denied(apply_op("Save", {path, one("w"), path}).operation);
  expect_denied(apply_op("SaveSlices", {path, one("w"), one(""), path}).operation);
  expect_denied(apply_op("MergeV2Checkpoints", {one(folder / "model/own"), path}).operation);
  expect_denied(apply_op("PrintV2", {path}, {{"output_stream", "file://" + folder / "model/new"}}).operation);
  EXPECT_THAT(list_folder(folder / "model"), testing::ElementsAre("own"));
}

TEST_F(Confined, EveryOpThatReadsIsChecked) {
  expect_denied(op("MatchingFiles", {given(folder / "*")}));
  expect_denied(op("MatchingFiles", {given(folder / "absent")}));
  expect_denied(restore(given(secret)));
  expect_denied(op("Restore", {given(secret), given("w")}, {{"dt", DType::string}}));
  const auto bytes_of = [&](const std::string& path) {
    const Attrs attrs{{"dtype", DType::uint8}, {"shape", Shape{2}}, {"memory_region_name", path}};
    return apply_op(graph, "ImmutableConst", {}, attrs).outputs[0];
  };
  expect_denied(bytes_of(secret));
  expect_near(run(bytes_of(folder / "model/own")), tensor<uint8_t>({int{'i'}, int{'n'}}));
  expect_near(run(op("MatchingFiles", {given(folder / "model/o*")})), text(folder / "model/own").reshaped({1}));
}

TEST_F(Confined, NeitherDotsNorLinksLeadOut) {
  link("secret", "model/link");
  link("", "model/up");
  create_folders(folder / "model_2");
  write_file(folder / "model_2/file", {});
  for (const char* path : {"model/../secret", "model/link", "model/up/secret", "model/no/../link", "model_2/file"}) {
    expect_denied(op("ReadFile", {given(folder / path)}));
  }
  expect_denied(op("MatchingFiles", {given(folder / "model/u?/*")}));
  expect_denied(op("Restore", {given(folder / "model/l*"), given("w")}, {{"dt", DType::string}}));
}

TEST_F(Confined, NorDoTheFilesOfACheckpoint) {
  const std::vector<SavedTensor> tensors{{"w", text("v")}};
  write_checkpoint(folder / "other", tensors);
  for (const std::string ending : {".index", ".data-00000-of-00001"}) {
    write_checkpoint(folder / "model/weights", tensors);
    expect_near(run(restore(given(folder / "model/weights"))), text("v"));
    std::remove((folder / "model/weights" + ending).c_str());
    link("other" + ending, "model/weights" + ending);
    expect_denied(restore(given(folder / "model/weights")));
  }
}

TEST_F(Confined, AModelInADownloadCacheMayFollowItsLinksToTheBlobs) {
  for (const char* name : {"repository/blobs", "repository/snapshots/main"}) create_folders(folder / name);
  for (const char* blob : {"repository/blobs/1", "repository/blobs/2"}) write_file(folder / blob, {"stored"});
  link("repository/blobs/1", "repository/snapshots/main/saved_model.pb");
  link("repository/blobs/2", "repository/snapshots/main/words");
  session.confine_files(folder / "repository/snapshots/main");
  expect_near(run(op("ReadFile", {given(folder / "repository/snapshots/main/words")})), text("stored"));

  link("repository/blobs/1", "model/saved_model.pb");
  session.confine_files(folder / "model");
  expect_denied(op("ReadFile", {given(folder / "repository/blobs/2")}));
}

TEST_F(Confined, ItsFolderMayHaveWildcardsInItsName) {
  create_folders(folder / "copy [1]");
  session.confine_files(folder / "copy [1]");
  expect_throws<NotFound>([&] { run(restore(given(folder / "copy [1]/absent"))); }, "absent.index");
  write_v1_checkpoint(folder / "copy [1]/weights-0", std::vector<SavedTensor>{{"w", text("v")}});
  expect_near(run(restore(given(folder / "copy [1]/weights-?"))), text("v"));
}

TEST_F(Confined, WritingLeavesAPipeOrALinkInItsPlace) {
  const Operation write = apply_op("WriteFile", {fed, given("new")}).operation;
  link("secret", "link");
  run(write, folder / "link");
  EXPECT_EQ(read_file(secret), "new");

  const std::string pipe = folder / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  run(write, pipe);
  std::string heard(3, ' ');
  EXPECT_EQ(read(reader, heard.data(), heard.size()), 3);
  EXPECT_EQ(heard, "new");
  close(reader);
}

TEST_F(Confined, WritingInAnOpenFolderFollowsNoLinkOutOfIt) {
  create_folders(folder / "open");
  session.open_folder(folder / "open");
  link("secret", "open/link");
  expect_denied(apply_op("WriteFile", {given(folder / "open/link"), given("new")}).operation);
  link("absent", "open/dangling");
  run(apply_op("WriteFile", {given(folder / "open/dangling"), given("new")}).operation);
  EXPECT_FALSE(file_exists(folder / "absent"));

  // Saving over a checkpoint passes through one with a shard more.
  link("secret", "open/weights.data-00001-of-00002");
  for (int i = 0; i < 2; ++i) run(save(given(folder / "open/weights")));
  EXPECT_EQ(read_file(secret), "outside");
}

TEST_F(Confined, AFedPathIsAllowedToTheInputThatItReaches) {
  expect_near(run(op("ReadFile", {op("Identity", {fed})}), secret), text("outside"));
  run(apply_op("WriteFile", {fed, given("result")}).operation, folder / "out/file");
  EXPECT_EQ(read_file(folder / "out/file"), "result");
  expect_near(run(op("MatchingFiles", {fed}), folder / "out/*"), text(folder / "out/file").reshaped({1}));
}

TEST_F(Confined, AFedPathMayPassThroughBranchesLoopsAndCalls) {
  const AnyOperand picked =
      cond(op("NotEqual", {fed, given("")}), [&] { return op("Pack", {fed}); }, [&] { return one(""); });
  const auto [path, contents] = while_loop(
      std::tuple{op("Unpack", {picked}, {{"num", 1}}), given("")},
      [&](const AnyOperand&, const AnyOperand& read) { return op("Equal", {read, given("")}); },
      [&](const AnyOperand& name, const AnyOperand&) { return std::tuple{name, op("ReadFile", {name})}; });
  expect_near(run(contents, secret), text("outside"));
}

TEST_F(Confined, PassesOnOtherThreadsMayReadTheSamePathsAndNoOthers) {
  const std::string large(size_t{1} << 20, 'x');
  write_file(secret, {large});
  // The text's length is no shape, so the loop is not unrolled.
  const auto bytes_read = [&](const AnyOperand& path) {
    const AnyOperand passes = op("Minimum", {op("StringLength", {fed}), constant(graph, 8)});
    return std::get<1>(while_loop(
        std::tuple{AnyOperand(constant(graph, 0)), AnyOperand(constant(graph, 0))},
        [&](const AnyOperand& i, const AnyOperand&) { return op("Less", {i, passes}); },
        [&](const AnyOperand& i, const AnyOperand& total) {
          return std::tuple{op("AddV2", {i, constant(graph, 1)}),
                            op("AddV2", {total, op("StringLength", {op("ReadFile", {path})})})};
        }));
  };
  expect_near(run(bytes_read(fed), secret), scalar<int32_t>(8 << 20));
  expect_denied(bytes_read(given(secret)), secret);
}

TEST_F(Confined, TextThatIsFedAllowsNothing) {
  // In turn: the text reaches no file op, reaches it as contents, only picks the path, and is rewritten on the way.
  expect_denied(op("StringJoin", {fed, op("ReadFile", {given(secret)})}), secret);
  expect_denied(apply_op("WriteFile", {given(secret), fed}).operation, secret);
  expect_denied(op("ReadFile", {op("Select", {op("Equal", {fed, given(secret)}), given(secret), given("")})}), secret);
  expect_denied(op("ReadFile", {op("StringStrip", {fed})}), secret);
  // Nor does a path that one op is fed pass to another.
  expect_denied(apply_op("WriteFile", {given(secret), op("ReadFile", {fed})}).operation, secret);
  EXPECT_EQ(read_file(secret), "outside");
}

TEST_F(Confined, AFedPathIsExtendedOnlyAsSaversDo) {
  const std::string prefix = folder / "checkpoint";
  const AnyOperand shard = op("ShardedFilename", {extended("_temp_1a/part"), constant(graph, 0), constant(graph, 1)});
  run(save(shard), prefix);
  run(apply_op("MergeV2Checkpoints", {op("Pack", {shard}), fed}).operation, prefix);
  expect_near(run(restore(fed), prefix), text("v"));
  EXPECT_FALSE(folder_exists(prefix + "_temp_1a"));
  run(save(extended("-00000-of-00002")), prefix);

  for (const char* ending : {"2", "/x", "_temp", "_temp/../x", "_temp/part/../../x", "_tempest/part", "-x", "-100"}) {
    expect_denied(save(extended(ending)), prefix);
  }
  expect_denied(apply_op("WriteFile", {extended("_temp/part"), fed}).operation, prefix);
  expect_denied(op("ReadFile", {extended("/secret")}), folder.path());
  link("model", "checkpoint_temp");
  expect_denied(save(extended("_temp/part")), prefix);
}

TEST_F(Confined, AFedPathIsAllowedOnlyToItsOwnRun) {
  const AnyOperand path = op("PlaceholderWithDefault", {given(secret)}, {{"shape", Shape{}}});
  const std::vector fetches{op("ReadFile", {path}).endpoint()};
  PartialRun unfinished = session.start_partial_run(std::vector{path.endpoint(), fed.endpoint()}, fetches);
  expect_near(unfinished.run(std::vector{Feed(path, text(secret))}, fetches)[0], text("outside"));
  EXPECT_THROW(session.run({}, fetches), PermissionDenied);
}

TEST_F(Confined, AnOpenFolderMayBeReadAndWritten) {
  create_folders(folder / "open");
  session.open_folder(folder / "open");
  run(apply_op("WriteFile", {given(folder / "open/file"), given("new")}).operation);
  expect_near(run(op("ReadFile", {given(folder / "open/file")})), text("new"));
  expect_denied(op("ReadFile", {given(folder / "open/../secret")}));
}

TEST_F(Confined, AbortIsAnErrorThatTheSessionOutlives) {
  for (const bool is_clean : {false, true}) {
    const Operation stop =
        apply_op(graph, "Abort", {}, {{"error_msg", "no"}, {"exit_without_error", is_clean}}).operation;
    expect_throws<Aborted>([&] { run(stop); }, "asked to stop: no");
  }
  expect_near(run(fed, "alive"), text("alive"));
}

}  // namespace
}  // namespace runnel
