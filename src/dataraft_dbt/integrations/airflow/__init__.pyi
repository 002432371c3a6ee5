from .dags import schedule_dag as schedule_dag
from .operators import (
    DataraftPublishOperator as DataraftPublishOperator,
    release_asset as release_asset,
)
from .sensors import DataraftReleaseSensor as DataraftReleaseSensor
