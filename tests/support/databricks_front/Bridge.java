import java.io.ByteArrayOutputStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.iceberg.HasTableOperations;
import org.apache.iceberg.spark.Spark3Util;
import org.apache.spark.SparkThrowable;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.CurrentUserContext$;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.analysis.FunctionRegistry$;
import org.apache.spark.sql.catalyst.expressions.objects.StaticInvoke;
import org.apache.spark.sql.execution.SQLExecution;
import org.apache.spark.sql.execution.arrow.ArrowConverters$;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Option;
import scala.collection.Iterator;
import scala.collection.mutable.WrappedArray;

/** The front's end inside Spark's JVM. `.ci/install-spark` compiles it; `session.py` calls it. */
public class Bridge {
  private static final Map<String, List<String>> MEMBERS = new ConcurrentHashMap<>();
  private final Map<String, SparkSession> sessions = new ConcurrentHashMap<>();

  /** Adds `front_is_member(user, group)`, as a built-in function so that views may call it. */
  public Bridge() {
    FunctionRegistry$.MODULE$.builtin().createOrReplaceTempFunction(
        "front_is_member",
        arguments -> new StaticInvoke(Bridge.class, DataTypes.BooleanType, "isMember", arguments,
            scala.collection.immutable.List$.MODULE$.empty(), true, false, true),
        "built-in");
  }

  public static boolean isMember(UTF8String user, UTF8String group) {
    return MEMBERS.getOrDefault(group.toString(), List.of()).contains(user.toString());
  }

  public void setMembers(String group, String lines) {
    MEMBERS.put(group, lines.lines().toList());
  }

  public void set(String session, String name, String value) {
    enter(session).conf().set(name, value);
  }

  public void close(String session) {
    sessions.remove(session);
  }

  public void cancel(String operation) {
    SparkSession.getDefaultSession().get().sparkContext().cancelJobGroup(operation);
  }

  public String metadataFile(String session, String table) throws Exception {
    HasTableOperations found = (HasTableOperations) Spark3Util.loadIcebergTable(enter(session), table);
    return found.operations().current().metadataFileLocation();
  }

  /** Gives `+` and an Arrow stream, or `-` and the lines of `describe`. */
  public byte[] run(String session, String user, String operation, String sql) {
    ByteArrayOutputStream answer = new ByteArrayOutputStream();
    try {
      SparkSession spark = enter(session);
      CurrentUserContext$.MODULE$.CURRENT_USER().set(user);
      spark.sparkContext().setJobGroup(operation, "", false);
      byte[] rows = asArrow(spark, spark.sql(sql));
      answer.write('+');
      answer.writeBytes(rows);
    } catch (Throwable error) {
      answer.write('-');
      answer.writeBytes(describe(error).getBytes(StandardCharsets.UTF_8));
    }
    return answer.toByteArray();
  }

  private SparkSession enter(String session) {
    SparkSession spark =
        sessions.computeIfAbsent(session, key -> SparkSession.getDefaultSession().get().newSession());
    SparkSession.setActiveSession(spark);
    return spark;
  }

  private static byte[] asArrow(SparkSession spark, Dataset<Row> result) {
    InternalRow[] rows = SQLExecution.withNewExecutionId(result.queryExecution(), Option.empty(),
        () -> result.queryExecution().executedPlan().executeCollect());
    String zone = spark.sessionState().conf().sessionLocalTimeZone();
    if (rows.length == 0) {
      return ArrowConverters$.MODULE$.createEmptyArrowBatch(result.schema(), zone, false);
    }
    Iterator<InternalRow> each = WrappedArray.<InternalRow>make(rows).iterator();
    try (var batches = ArrowConverters$.MODULE$.toBatchWithSchemaIterator(
        each, result.schema(), Long.MAX_VALUE, Long.MAX_VALUE, zone, false)) {
      return batches.next();
    }
  }

  /** The Java class, SQLSTATE and message of the first cause with an SQLSTATE, or of the last. */
  private static String describe(Throwable error) {
    String state = error instanceof SparkThrowable ? ((SparkThrowable) error).getSqlState() : null;
    if (state == null && error.getCause() != null) {
      return describe(error.getCause());
    }
    return String.join("\n", error.getClass().getName(), state == null ? "" : state, error.getMessage());
  }
}
