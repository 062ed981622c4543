import java.util.zip.ZipInputStream;

/** Prints each member of the archive on standard input, and its size. */
class ReadNpz {
  public static void main(String[] arguments) throws Exception {
    var archive = new ZipInputStream(System.in);
    for (var entry = archive.getNextEntry(); entry != null; entry = archive.getNextEntry()) {
      System.out.println(entry.getName() + " " + archive.readAllBytes().length);
    }
  }
}
